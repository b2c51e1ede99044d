#include "lockstep/dist/job.hpp"

#include <algorithm>
#include <cstdio>
#include <future>
#include <thread>

#include "dist/launch/cores.hpp"
#include "dist/launch/launcher.hpp"
#include "dist/launch/own_launcher.hpp"
#include "dist/launch/restarts.hpp"
#include "dist/launch/starter_socket.hpp"
#include "dist/transports/mpi/transport.hpp"
#include "dist/world.hpp"
#include "runtime/io/standard_streams.hpp"
#include "runtime/messages.hpp"

namespace lockstep {
namespace dist {
namespace {

// Calls `expire` on another thread if it lives for too long.
class Watchdog {
 public:
  Watchdog(double seconds, std::function<void()> expire) {
    constexpr double kForever = 1e9;
    const std::chrono::duration<double> limit(std::min(seconds, kForever));
    thread_ = std::thread([limit, expire = std::move(expire), ended = ended_.get_future()] {
      if (ended.wait_for(limit) == std::future_status::timeout) expire();
    });
  }
  ~Watchdog() {
    ended_.set_value();
    thread_.join();
  }

 private:
  std::promise<void> ended_;
  std::thread thread_;
};

void check_size(const JobOptions& options, const Launch& launch) {
  if (options.ranks == 0 || options.ranks == launch.size) return;
  fail<InputError>(
      "{} ranks were asked for, but the launcher started {}. Under mpirun or srun, give the count "
      "to the launcher alone",
      options.ranks, launch.size);
}

// One process of a job of several.
class RankProcess {
 public:
  RankProcess(const JobOptions& options, const Launch& launch)
      : options_(options), launch_(launch) {}

  int run(const std::function<int()>& body) {
    try {
      join();
      const int status = body();
      leave(status);
      return status;
    } catch (...) {
      const Failure failure = describe(std::current_exception(), launch_.rank);
      end_job(failure);
      return failure.status;
    }
  }

 private:
  // MPI's first and last calls block with no timeout, and cannot be cancelled.
  Watchdog guard(const char* doing) const {
    const double seconds = std::max(options_.timeout_seconds, kLeastStartSeconds);
    return {seconds, [this, doing, seconds] {
              report({kRunFailed, fmt::format("a rank stalled while the job was {}: rank {} has "
                                              "waited {:g} s for the others",
                                              doing, launch_.rank, seconds)});
              std::_Exit(kRunFailed);
            }};
  }

  void join() {
    {
      const Watchdog watchdog = guard("starting");
      session_ =
          std::make_shared<MpiSession>(join_launched_job(launch_.rank), options_.timeout_seconds);
    }
    if (launch_.size == 0 && launch_.rank >= session_->size()) {
      fail<InputError>(
          "a launcher made this process rank {}, but MPI sees only {}. Use the launcher of the MPI "
          "that Lockstep was built with",
          launch_.rank, session_->size());
    }
    if (launch_.size == 0) launch_.size = session_->size();
    if (session_->size() != launch_.size) {
      fail<InputError>(
          "the launcher started {} ranks, but MPI sees {}. Use the launcher of the MPI that "
          "Lockstep was built with, or srun --mpi=pmix",
          launch_.size, session_->size());
    }
    if (starter_ != nullptr) starter_->tell(Report::Kind::joined);
    World::enter(make_mpi_transport(session_));
    World::current()->timeout_seconds = options_.timeout_seconds;
    session_->set_crowded(share_cores().crowded);
    if (starter_ == nullptr) check_size(options_, launch_);
  }

  void leave(int status) {
    World::leave(false);
    std::fflush(nullptr);
    // Before MPI's last barrier: after it, one rank's status can make the launcher end the rest.
    if (starter_ != nullptr) starter_->tell(Report::Kind::done, {status});
    const Watchdog watchdog = guard("ending");
    session_->finalize();
  }

  void report(const Failure& failure) const {
    if (starter_ == nullptr) return print(failure);
    std::fflush(nullptr);
    starter_->tell(Report::Kind::failed, failure);
  }

  // Peers may still touch the memory of dropped transfers, so the session is held until the end.
  void end_job(const Failure& failure) const {
    if (session_ && starter_ == nullptr) return session_->abort(failure);
    report(failure);
    if (starter_ != nullptr)
      std::this_thread::sleep_for(std::chrono::duration<double>(kLeastStartSeconds));
  }

  JobOptions options_;
  Launch launch_;
  const StarterSocket* const starter_ = StarterSocket::of_process();
  std::shared_ptr<MpiSession> session_;
};

}  // namespace
}  // namespace dist

bool can_start_ranks() { return true; }

int run_job(int argc, char** argv, const JobOptions& options, const std::function<int()>& body) {
  using namespace dist;
  std::optional<Launch> launch;
  try {
    hold_standard_streams();
    launch = find_launch();
    check_options(options);
    const int ranks = launch ? launch->size : std::max(options.ranks, 1);
    if (launch) StarterSocket::connect(launch->rank);
    const bool is_watched = launch ? StarterSocket::of_process() != nullptr : options.restarts > 0;
    if (options.restarts > 0 && !is_watched && launch->rank == 0) {
      print_message(
          "warning: restarts has no effect under a launcher; have the job submitted again, with "
          "--resume\n");
    }
    if (ranks == 1 && !is_watched) {
      if (launch) check_size(options, *launch);
      return body();
    }
    return launch ? RankProcess(options, *launch).run(body) : start_ranks(argc, argv, options);
  } catch (...) {
    const Failure failure = describe(std::current_exception());
    if (!launch || launch->rank == 0 || failure.status != kBadInput) print(failure);
    return failure.status;
  }
}

}  // namespace lockstep
