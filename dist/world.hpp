#pragma once

#include <memory>
#include <string>
#include <vector>

#include "dist/exchange_log.hpp"
#include "dist/transport.hpp"
#include "lockstep/dist/job.hpp"

namespace lockstep::dist {

/// Work that other ranks may need of this one at any time. It rides on every exchange.
class Service {
 public:
  virtual ~Service() = default;
  /// What this rank wants and has completed since the last exchange.
  virtual Post post() = 0;
  /// Acts on all ranks' posts. Every rank gets the same ones.
  virtual void serve(const std::vector<Post>& posts) = 0;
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

  /// From now on exchanges are added to `log`, or are taken from it and not made, unless they were
  /// live. A rank that then posts something else throws. All ranks switch at the same exchange.
  void record(ExchangeLog& log) { recording_ = &log; }
  void replay(const ExchangeLog& log) { replaying_ = &log; }
  void put_log_away() noexcept;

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
  /// 0 unless each host has as many ranks as the others, with consecutive numbers.
  int ranks_per_host = 0;

 private:
  struct Arrival {
    std::string purpose;
    std::string payload;
  };
  void exchange(const Arrival* arrival);
  std::vector<Post> exchange_live(const Post& mine, const Arrival* arrival);
  std::vector<Post> exchange_from_log(const Post& mine, const Arrival* arrival);

  int rank_;
  int size_;
  bool broken_off_ = false;
  bool gpus_connected_ = false;
  ExchangeLog* recording_ = nullptr;
  const ExchangeLog* replaying_ = nullptr;
  size_t next_line_ = 0;
  std::shared_ptr<Transport> transport_;
  std::vector<Arrival> arrivals_;  // a rank that is not waiting in a collective has no purpose
};

}  // namespace lockstep::dist
