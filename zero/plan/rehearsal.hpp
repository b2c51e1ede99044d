#pragma once

#include "lockstep/zero/plan.hpp"
#include "zero/storage/traffic.hpp"

namespace lockstep::zero {

inline constexpr int64_t kMiB = int64_t{1} << 20;

/// What one rank's steps took on the meta device.
struct Rehearsal {
  MemoryStats device;
  MemoryStats host;
  int64_t disk_bytes = 0;
  Traffic step_traffic;
  int64_t most_tensors = 0;  // at once
};

/// Those of the first `count` ranks.
std::vector<Rehearsal> rehearse(const Workload& workload, const Layout& layout, int count);

/// What the calling process holds besides tensors: code, libraries and the data loaded so far.
struct Baseline {
  int64_t resident_bytes = 0;
  int64_t peak_resident_bytes = 0;

  static Baseline measure();
};

inline constexpr int kRanksPlannedEach = 8;

/// The host memory that describes so many parameters, and so many tensors with their graph.
int64_t bookkeeping_bytes(const Workload& workload, int64_t parameters, int64_t tensors);

/// Throws InputError for what cannot be planned.
void check(const Workload& workload);

/// plan_memory(), in which rank 0 stands for all where there are more than `most_ranks`.
MemoryPlan make_plan(const Workload& workload, const Layout& layout, const Baseline& baseline,
                     int most_ranks);

/// What dominates `use`, and what would help, in whole lines.
std::string advise(const MemoryUse& use, const Layout& layout, int ranks);

}  // namespace lockstep::zero
