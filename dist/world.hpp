#pragma once

#include <memory>
#include <string>
#include <vector>

#include "dist/transport.hpp"
#include "lockstep/dist/job.hpp"

namespace lockstep::dist {

/// Work that other ranks may need of this one at any time. It rides on every exchange.
class Service {
 public:
  virtual ~Service() = default;
  /// What this rank wants and has completed since the last exchange.
  virtual std::string post() = 0;
  /// Acts on all ranks' posts. Every rank gets the same ones.
  virtual void serve(const std::vector<std::string>& posts) = 0;
  /// Completes all that is under way. Called on every rank when a collective ends.
  virtual void drain() = 0;
};

/// The ranks of a job, as one of them sees it. All communication goes through exchanges, in which
/// every rank takes part whatever it is waiting for. So ranks may run different graphs.
class World {
 public:
  /// The calling rank's; a world of one outside a job.
  static const std::shared_ptr<World>& current();
  /// Makes the calling thread a rank of a job.
  static void enter(std::unique_ptr<Transport> transport);
  /// Ends its part. Unless the job has `failed`, it first serves the others until all are done.
  static void leave(bool failed);

  explicit World(std::unique_ptr<Transport> transport);

  int rank() const { return rank_; }
  int size() const { return size_; }
  Transport& transport();

  /// One exchange, for a rank that needs something of the others.
  void exchange();

  /// The collectives. They exchange until all ranks have come, and return what each brought. If the
  /// ranks have come for different purposes, all throw JobError.
  std::vector<std::string> all_gather(const std::string& purpose, const std::string& mine);
  void barrier(const std::string& purpose) { all_gather(purpose, {}); }

  /// A collective, after which device memory travels on NCCL if each rank has a GPU of its own.
  /// NCCL refuses ranks that share one, so their messages stay with the job's transport.
  void connect_gpus();

  /// This rank has dropped out of something that the others are still in. Whatever it tries with
  /// them next throws.
  void break_off() noexcept { broken_off_ = true; }

  std::shared_ptr<Service> service;
  /// Set inside a loop over micro-batches, where the layout decides how often each rank comes by.
  bool collectives_forbidden = false;
  double timeout_seconds = JobOptions().timeout_seconds;

 private:
  struct Arrival {
    std::string purpose;
    std::string payload;
  };
  void exchange(const Arrival* arrival);

  int rank_;
  int size_;
  bool broken_off_ = false;
  bool gpus_connected_ = false;
  std::shared_ptr<Transport> transport_;
  std::vector<Arrival> arrivals_;  // a rank that is not waiting in a collective has no purpose
};

}  // namespace lockstep::dist
