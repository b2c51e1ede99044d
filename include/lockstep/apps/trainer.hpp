// The loop of `lockstep train`, for any model and data.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/apps/config.hpp"
#include "lockstep/dist/job.hpp"
#include "lockstep/nn/module.hpp"
#include "lockstep/runtime/micro_batch.hpp"

namespace lockstep {

class Engine;

/// A model and its data.
struct Task {
  /// The mean loss over a micro-batch's samples, which must depend on their numbers alone. It
  /// calls `set_weight` with the number of targets; a run's speed counts these as tokens.
  using Loss = std::function<Tensor(const MicroBatch&)>;

  std::shared_ptr<ModuleBase> model;
  Loss loss;
  Loss validation_loss;
  int64_t validation_samples = 0;  // 0 for no validation

  /// Of the data's content. It is recorded with the run, and all ranks must agree on it.
  std::string data_hash;
  /// Whole lines for the start of the run.
  std::string description;
  /// Optional: writes files that belong with the run, such as a tokenizer, into its folder.
  std::function<void(const std::string& folder)> save;
  /// Optional: a hash of the files that the frozen parameters come from. Checkpoints then leave
  /// those parameters out, and a run whose hash has changed is not resumed.
  std::string base_hash;
  /// Optional: hashes the stored model from which all parameters start. That counts as recipe. It
  /// is called once, before training, and not for a plan.
  std::function<std::string()> start_hash;

  /// Optional: the samples in one pass over the data, for `epochs`.
  int64_t epoch_samples = 0;
  /// Optional: the tokens that consecutive samples hold, targets or not.
  std::function<int64_t(int64_t first_sample, int64_t count)> count_tokens;

  struct ValidationSet {
    std::string name;
    Loss loss;
    int64_t samples = 0;
    double weight = 1;  // in the run's validation loss
  };
  /// Optional: sets that are measured apart, in place of `validation_loss`.
  std::vector<ValidationSet> validation_sets;

  /// Whether every micro-batch uses the same parameters in the same order, whatever its values.
  bool static_graph = false;
  /// Optional: the elements of one sample's activation between two blocks, by which a micro-batch
  /// that cannot fit is refused at once.
  int64_t activation_elements = 0;

  /// Optional: models that the loss only reads, such as a teacher. They are frozen, placed as the
  /// layout says and planned, but not saved.
  std::vector<std::shared_ptr<ModuleBase>> frozen_models;
  /// Optional: all ranks call it once the run has its folder, while the model still has its first
  /// weights, also when the run is resumed. A plan does not.
  std::function<void(const std::string& folder)> prepare;
  /// Optional, where a weight is no count of tokens: the metric that gives the tokens for each unit
  /// of weight, by which speed is counted.
  std::string tokens_metric;
  /// Optional: rank 0 calls it after each step, for lines of completions.jsonl. Each is a JSON
  /// object that starts with the step, as in {"step":3,
  std::function<std::string()> take_completions;
};

/// Called on every rank, once the seed and the device are set. It resolves the keys it owns.
using TaskFactory = std::function<Task(Config&)>;

/// A step that has been taken, and validated if that was due, but not yet logged or saved.
struct StepReport {
  Engine& engine;
  int64_t step = 0;
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  /// Those of record_metric(). What rank 0 adds is logged too.
  std::map<std::string, double> metrics;
  std::optional<double> validation_loss;
  std::map<std::string, double> validation_metrics;
  /// Set it on any rank to save and return after this step.
  bool stop = false;
};

struct TrainOptions {
  /// The run folder, which must be new or empty. By default the first free runs/NAME-1, -2, ...
  std::string out;
  std::string name = "run";
  /// Continue the run in `out`, if it holds one.
  bool resume = false;
  /// Continue although the recipe or the data has changed.
  bool accept_changes = false;
  int64_t stop_after = 0;  // the last step to take now; 0 for the config's
  /// Shows where a few early steps' time goes, and writes trace.json.
  bool profile = false;
  /// Optional: every rank calls it after each step.
  std::function<void(StepReport&)> on_step;
};

/// The main entries of summary.json.
struct TrainSummary {
  std::string folder;
  int64_t steps = 0;
  double final_loss = 0;
  std::optional<double> validation_loss;  // if it was measured after the last step
  std::string weights_hash;
  double tokens_per_s = 0;
  int64_t peak_tensor_bytes = 0;  // of the largest rank
  int64_t peak_rss_bytes = 0;
  double tokens_read_per_s = 0;  // if the task counts them
  int64_t best_step = 0;         // by the validation loss; 0 if none was measured
  double best_validation_loss = 0;
  /// Of the last step, if this call took it.
  std::map<std::string, double> metrics;
  std::map<std::string, double> validation_metrics;
};

/// For run_job: the config's timeout and restarts, and the ranks to start.
JobOptions job_options(const Config& config, int ranks = 0);

/// Trains as `config` says. Every rank calls it; rank 0 writes the run folder, and reports progress
/// on standard error. Bad input throws InputError before the folder is made. Once
/// stop_requested() on any rank, it finishes the step, saves and returns.
TrainSummary run_training(Config config, const TaskFactory& make_task,
                          const TrainOptions& options = {});

}  // namespace lockstep
