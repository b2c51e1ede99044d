// A job is one program run by several ranks. Outside a job, the calling thread is rank 0 of 1.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "lockstep/runtime/error.hpp"

namespace lockstep {

/// Another rank failed, stalled or did something else than this one. The message has the first
/// cause.
class JobError : public Error {
 public:
  using Error::Error;
};

struct JobOptions {
  /// The ranks to start on this host. Under mpirun or srun, 0 or the size of that job.
  int ranks = 0;
  /// How long a rank waits for another before it calls it stalled.
  double timeout_seconds = 600;
  /// How often the ranks are started again after one has died, stalled or failed. The program must
  /// then go on from its newest checkpoint, and perhaps on fewer ranks. Bad input is not retried,
  /// nor a failure that repeats at the same step. Under mpirun or srun it has no effect.
  int restarts = 0;
};

/// Runs `body` on every rank, and returns the status for `main`: that of `body`, 2 after an
/// InputError, or 3 after any other failure, whose first cause is printed. Under mpirun or srun it
/// joins that job. Otherwise, for several ranks, it starts this program again with the same
/// arguments, and lends the ranks its standard streams. The host's cores are shared among its
/// ranks. Call it once. When a job of several ranks fails, their processes end inside the call.
int run_job(int argc, char** argv, const JobOptions& options, const std::function<int()>& body);

/// Whether run_job can run several ranks, which every build can.
bool can_start_ranks();

/// Runs `body` on ranks that are new threads of this process, and rethrows the first failure. They
/// share the caller's threads. A thread cannot be killed, so this waits even for one that stalled.
void run_ranks_as_threads(const JobOptions& options, const std::function<void()>& body);

/// From now on, the first SIGINT or SIGTERM only makes stop_requested() true; a second one ends
/// the process. Call it in the body of run_job. A signal reaches the ranks at different times, so
/// let them agree with all_gather on when to stop.
void catch_stop_signals();
bool stop_requested();

int rank();
int world_size();
/// 0 unless each host has as many ranks as the others, with consecutive numbers.
int ranks_per_host();

/// Every rank's `mine`, in rank order. All ranks must call it with the same `purpose`, which names
/// the call if they do not. Unlike a bare MPI call, it keeps serving sharded parameters meanwhile.
std::vector<std::string> all_gather(const std::string& purpose, const std::string& mine);

}  // namespace lockstep
