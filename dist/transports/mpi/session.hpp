#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "dist/failure.hpp"
#include "dist/transports/mpi/library.hpp"

namespace lockstep::dist {

constexpr int64_t kLargestPiece = int64_t{1} << 30;  // MPI counts in int

/// Messages under way, and whatever keeps their memory in place.
struct Batch {
  struct Piece {
    Mpi::Request request;
    int peer;            // negative in a collective
    int expected_bytes;  // negative where any count will do
  };
  std::vector<Piece> pieces;
  size_t finished = 0;
  std::shared_ptr<void> memory;
};

/// One rank's use of MPI: waits that end when a peer fails or stalls, and the way out of a job.
class MpiSession {
 public:
  MpiSession(Mpi& mpi, double timeout_seconds);

  int rank() const { return mpi_.rank(); }
  int size() const { return mpi_.size(); }

  /// With more ranks than cores, a wait gives its core away at once.
  void set_crowded(bool crowded) { crowded_ = crowded; }

  void send(Batch& batch, int peer, Tag tag, const void* from, int64_t bytes);
  void receive(Batch& batch, int peer, Tag tag, void* to, int64_t bytes);
  void receive_at_most(Batch& batch, int peer, Tag tag, void* to, int bytes);
  /// `bytes_each` is at most kLargestPiece.
  void all_gather(Batch& batch, void* parts, int64_t bytes_each);
  void wait(Batch& batch);
  /// Keeps an unfinished batch's memory for as long as a peer may touch it.
  void abandon(Batch batch);

  /// Leaves a job that went well.
  void finalize();
  /// Ends all processes of a job that failed. Of the ranks that call it, one prints the cause.
  void abort(const Failure& failure);

 private:
  struct Notice {
    int rank;
    Failure failure;
  };

  bool advance(Batch& batch);
  void wait_for_peers(Batch& batch);
  std::vector<int> silent_peers(const Batch& batch);
  /// The ranks that do not answer now, as those do that only wait for another.
  std::vector<int> call_the_roll();
  void notify(int peer, const std::string& notice);
  void listen();
  void read_notices();
  void read_notices_for(double seconds);

  Mpi& mpi_;
  double timeout_seconds_;
  bool crowded_ = true;
  std::vector<Batch> abandoned_;
  std::string roll_call_;
  std::string answer_;
  std::set<int> answered_;
  std::string inbox_;
  Mpi::Request listening_ = 0;
  std::optional<Notice> heard_;  // from the lowest rank that has told of a failure
  std::string broken_;           // why no wait can succeed any more
};

}  // namespace lockstep::dist
