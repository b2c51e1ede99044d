#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace lockstep::dist {

enum class Tag : int { gather, gather_rest, transfer, failure };
constexpr int kTags = 4;

/// The little of MPI that Lockstep uses, on a communicator of its own. Calls throw JobError, and
/// only `finalize` blocks.
class Mpi {
 public:
  using Request = uint64_t;

  virtual ~Mpi() = default;
  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual Request send(int peer, int tag, const void* from, int bytes) = 0;
  /// A negative `peer` stands for any.
  virtual Request receive(int peer, int tag, void* to, int most_bytes) = 0;
  /// In place, among all ranks.
  virtual Request all_gather(void* parts, int bytes_each) = 0;
  /// Makes progress. Once it returns a value, which for a receive is the count of bytes, the
  /// request is spent.
  virtual std::optional<int> test(Request request) = 0;
  virtual void cancel(Request request) = 0;
  virtual void finalize() = 0;
  /// Ends every process of the job.
  virtual void abort(int status) = 0;
};

bool built_with_mpi();

/// Whether this host has the MPI that this build uses, or LOCKSTEP_MPIEXEC names a launcher. Its
/// value `none` says no.
bool starts_ranks_with_mpi();

/// Loads MPI and joins the launcher's job. It blocks until all ranks have come.
Mpi& join_mpi();

/// The mpiexec that belongs to this build's MPI, unless LOCKSTEP_MPIEXEC names another.
std::string mpi_launcher();

}  // namespace lockstep::dist

/// The module's one entry point.
extern "C" lockstep::dist::Mpi* lockstep_join_mpi();
