// Predicting memory. A plan runs the real step on the meta device, through the real allocator, so
// its bytes are a count and not a formula.
#pragma once

#include "lockstep/runtime/memory.hpp"
#include "lockstep/zero/engine.hpp"

namespace lockstep {

/// The machines for which a plan estimates the waiting. A speed of 0 stands for a usual one of the
/// device, which the plan states.
struct Cluster {
  /// They share the ranks evenly. 0 for those of the running job, or else one for CPUs, and one for
  /// each 8 GPUs.
  int hosts = 0;
  double tflops = 0;   // that a rank sustains
  double link = 0;     // GB/s from a rank to the others of its host
  double network = 0;  // GB/s from a rank to other hosts, while all of its host send
  double latency = 0;  // microseconds for each message
};

/// What is to be trained. Planning borrows the model and leaves it as it was.
struct Workload {
  ModuleBase& model;
  Optimizer optimizer;
  Recipe recipe;
  /// The body of the loop over micro-batches: forward and backward. It must make its tensors on
  /// the default device, or move them there, and must not read values.
  std::function<void(const MicroBatch&)> train;
  /// Optional: what is given to Engine::evaluate.
  std::function<Tensor(const MicroBatch&)> measure;
  int ranks = 1;
  Cluster cluster;
  /// Whether checkpoints are saved, which takes some memory for each tensor.
  bool saves = false;
  /// Models without trained parameters that `train` reads. Each gets an engine of its own.
  std::vector<ModuleBase*> frozen;
};

/// What one rank sends in a step.
struct Communication {
  int64_t messages = 0;   // sends and collectives
  int64_t exchanges = 0;  // for which the hosts of all ranks meet
  int64_t bytes_within_host = 0;
  int64_t bytes_between_hosts = 0;
};

/// An estimate, from rank 0's counts and the speeds of the cluster.
struct StepTime {
  double computing_seconds = 0;
  double sending_seconds = 0;
  /// The share of a step spent waiting, if computing hides all that it can, and if it hides none.
  double least_waiting = 0;
  double most_waiting = 0;
};

struct RankMemory {
  MemoryUse device;  // at its peak
  MemoryUse host;    // offloaded, at its peak
  int64_t disk_bytes = 0;
  /// The process: tensors in host memory, the gaps between them, code and data.
  int64_t resident_bytes = 0;
  /// What a budget must cover: `resident_bytes` on the CPU, and the GPU's memory otherwise.
  int64_t budget_bytes = 0;
  Communication communication;
};

struct MemoryPlan {
  Layout layout;
  int64_t parameters = 0;
  /// Of each rank. Past 8 ranks, only of rank 0, which has the most micro-batches.
  std::vector<RankMemory> ranks;
  /// Of the largest rank.
  int64_t peak_tensor_bytes = 0;
  int64_t peak_rss_bytes = 0;
  int64_t budget_bytes = 0;
  int64_t heap_bytes = 0;  // the device's tensors with the gaps between them
  /// What rank 0 moves in a step: sent to other ranks, and to and from the host and the disk.
  int64_t rank_traffic_bytes = 0;
  int64_t host_traffic_bytes = 0;
  int64_t disk_traffic_bytes = 0;
  /// What dominates, and which settings would help.
  std::string advice;

  Cluster cluster;  // with nothing left open
  StepTime step_time;
};

/// `layout.device` need not be there.
MemoryPlan plan_memory(const Workload& workload, const Layout& layout = {});

/// The plan as tables, followed by the peaks of other layouts.
std::string describe_plan(const Workload& workload, const MemoryPlan& plan);

struct MemoryBudget {
  int64_t bytes = 0;  // for each rank
  /// The settings that may be changed.
  bool stage = true;
  bool offload_optimizer = true;
  bool offload_params = true;
  bool offload_gradients = true;
  bool recompute = true;
  bool offload_activations = true;
};

/// The layout that should be fastest of those that fit, starting from `layout`. In a job, all ranks
/// call it and get the same. If none fits, InputError names the least budget and the micro-batch
/// size that would.
MemoryPlan fit_memory(const Workload& workload, const MemoryBudget& budget,
                      const Layout& layout = {});

/// Makes the calling rank throw OutOfMemory rather than pass the budget that `plan` fits.
void hold_to_budget(const MemoryPlan& plan, const MemoryBudget& budget);

/// Such as "stage 3, optimizer on disk, 4 blocks recomputed".
std::string to_string(const Layout& layout);

}  // namespace lockstep
