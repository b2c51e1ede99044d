// What a micro-batch leaves behind besides gradients. At the end of a loop the ranks swap these
// records, and each goes through all of them in global order.
#pragma once

#include <map>

#include "dist/wire.hpp"
#include "zero/engine_state.hpp"
#include "zero/pending_values.hpp"

namespace lockstep::zero {

struct MicroBatchRecord {
  struct Loss {
    PendingValues::Handle pending;
    double value = 0;
    std::vector<int32_t> engines;
  };
  struct RunningAverage {
    int32_t engine = 0;
    int32_t buffer = 0;
    double momentum = 0;
    PendingValues::Handle pending;
    std::vector<float> value;
  };
  /// zero_grad() on a parameter, after so many passes.
  struct Cleared {
    int32_t unit;
    int32_t index;
    int32_t passes;
    auto operator<=>(const Cleared&) const = default;
  };

  double weight = 1;
  std::vector<Loss> losses;  // one for each pass
  std::vector<RunningAverage> running_averages;
  std::vector<Cleared> cleared;  // sorted, one for each parameter

  void write(dist::Writer& writer, PendingValues& values) const;
  static MicroBatchRecord read(dist::Reader& reader);
};

/// Ends a training loop for all engines: normalises the sums and adds them to the gradients.
void close_accounts(const std::vector<MicroBatchRecord>& records,
                    const std::vector<EngineState*>& engines, double loss_scale);

void apply_running_averages(const std::vector<MicroBatchRecord>& records,
                            const std::vector<EngineState*>& engines);

/// The weighted mean of each record's first loss.
double weighted_mean(const std::vector<MicroBatchRecord>& records);

}  // namespace lockstep::zero
