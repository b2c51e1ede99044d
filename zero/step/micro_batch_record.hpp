// What a micro-batch leaves behind besides gradients. At the end of a loop the ranks swap these
// records, and each goes through all of them in global order.
#pragma once

#include "dist/wire.hpp"
#include "zero/step/accumulation.hpp"
#include "zero/step/pending_values.hpp"

namespace lockstep::zero {

struct MicroBatchRecord {
  struct Loss {
    PendingValues::Handle pending;
    double value = 0;
    std::vector<int32_t> engines;
    double scale = 1;
  };
  struct RunningAverage {
    int32_t engine = 0;
    int32_t buffer = 0;
    double momentum = 0;
    PendingValues::Handle pending;
    std::vector<float> value;
  };
  struct Metric {
    std::string name;
    PendingValues::Handle pending;
    double value = 0;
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
  std::vector<Metric> metrics;
  std::vector<Cleared> cleared;  // sorted, one for each parameter

  void write(dist::Writer& writer, PendingValues& values) const;
  static MicroBatchRecord read(dist::Reader& reader);
};

double total_weight(const std::vector<MicroBatchRecord>& records);

/// Throws unless all micro-batches that have weight cleared the same gradients at the same point.
Accumulation::FirstPasses agreed_clearing(const std::vector<MicroBatchRecord>& records);

/// The weighted sum of the losses that reached an engine, from `first_pass` on.
double weighted_losses(const std::vector<MicroBatchRecord>& records, int32_t engine,
                       size_t first_pass);

/// Of the passes that reached an engine.
double largest_scale(const std::vector<MicroBatchRecord>& records, int32_t engine);

void apply_running_averages(const std::vector<MicroBatchRecord>& records,
                            const std::vector<Accumulation*>& engines);

/// The weighted mean of each metric's values.
std::map<std::string, double> mean_metrics(const std::vector<MicroBatchRecord>& records);

/// The weighted mean of each record's first loss.
double weighted_mean(const std::vector<MicroBatchRecord>& records);

}  // namespace lockstep::zero
