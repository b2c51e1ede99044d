#pragma once

#include <optional>
#include <string>

#include "lockstep/nn/recompute.hpp"
#include "lockstep/nn/schedule.hpp"
#include "lockstep/runtime/device.hpp"
#include "lockstep/runtime/dtype.hpp"

namespace lockstep {

/// fp16's dynamic loss scale: halved after a step that overflows, doubled after a run of clean
/// ones.
struct LossScale {
  double initial = 65536;
  int64_t growth_interval = 1000;  // 0 keeps the scale fixed
  double minimum = 1;
  int64_t hysteresis = 1;  // halving starts with this overflow, counted since the scale last grew
  bool consecutive_hysteresis = false;  // counted since the last clean step instead
};

/// How an optimizer's state is kept between updates, which always compute in fp32. The smaller two
/// round stochastically. int8 takes a byte a value, in blocks of 256 that share a scale.
enum class StateType : uint8_t { fp32, bf16, int8 };

/// What is computed. With the model, the data, the seed and the optimizer, it fixes every bit.
struct Recipe {
  int64_t global_batch = 1;          // samples a step
  int64_t micro_batch = 0;           // samples a forward pass; 0 for the global batch
  int64_t presum = 1;                // consecutive micro-batches that a rank sums before it sends
  double clip = 0;                   // the largest gradient norm; 0 for no clipping
  Schedule schedule;                 // none for a constant rate
  DType precision = DType::float32;  // of the weights that ops read; masters are always fp32
  DType reduce_dtype = DType::float32;  // of gradients on their way to be summed
  std::optional<LossScale> loss_scale;  // fp16 has the default one
  int64_t max_skipped_steps = 50;       // non-finite steps in a row before step() throws
  bool schedule_counts_skipped = true;  // if false, only an update moves the schedule on
  StateType optimizer_state = StateType::fp32;
};

/// Where state waits while the device does not need it.
enum class Offload : uint8_t { none, cpu, disk };

/// Where and when it is computed. Nothing here changes a bit of the result, `device` aside.
struct Layout {
  /// 0: every rank holds everything. 1 and 2: gradients and optimizer state are sharded.
  /// 3: the parameters are too.
  int stage = 0;
  Offload offload_optimizer = Offload::none;  // Adam and SGD then update on the host
  Offload offload_params = Offload::none;     // needs stage 3
  Offload offload_gradients = Offload::none;
  std::string offload_dir;  // for Offload::disk; by default the working directory
  Recompute recompute;
  Device device = default_device();

  static constexpr int kHost = -1;
  /// At stage 3, so many consecutive ranks share one copy of the weights, and gather only from each
  /// other. 0 for all, and kHost for those of a host.
  int shard_group = 0;
  /// At most so many consecutive ranks share a presum group. With 0, those of a host do, if the job
  /// has several hosts or ranks would be idle otherwise.
  int presum_ranks = 0;
  /// A promise that every step uses the same parameters in the same order, micro-batch by
  /// micro-batch. Ranks then meet only once a round. One that departs from it throws.
  bool static_graph = false;
  /// Where the inputs of recomputed modules wait for backward.
  Offload offload_activations = Offload::none;
};

}  // namespace lockstep
