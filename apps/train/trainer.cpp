#include "lockstep/apps/trainer.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "apps/settings/settings.hpp"
#include "apps/train/agreement.hpp"
#include "apps/train/budget.hpp"
#include "apps/train/checkpoints.hpp"
#include "apps/train/fit.hpp"
#include "apps/train/logs.hpp"
#include "apps/train/profile.hpp"
#include "apps/train/progress_bar.hpp"
#include "apps/train/resuming.hpp"
#include "apps/train/run_file.hpp"
#include "apps/train/run_folder.hpp"
#include "apps/train/task_setup.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/runtime/memory.hpp"
#include "lockstep/runtime/random.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"

namespace lockstep {
namespace apps {
namespace {

Task checked_task(Config& config, const Layout& layout, const TaskFactory& make_task) {
  const StartSettings start = read_start_settings(config);
  if (start.threads) set_num_threads(static_cast<int>(*start.threads));
  set_default_device(layout.device);
  manual_seed(start.seed);
  Task task = make_task_and_steps(config, make_task);
  check_recompute(config, layout, *task.model);
  if (task.start_hash) task.start_hash = [hash = task.start_hash()] { return hash; };
  return task;
}

std::string warn_of_idle_ranks(const Recipe& recipe, int shares) {
  if (shares >= world_size()) return "";
  return fmt::format(
      "warning: only {} of {} ranks get a micro-batch. Lower batch.micro{} or raise batch.global "
      "to use them all.\n",
      shares, world_size(), recipe.presum > 1 ? " or batch.presum," : "");
}

std::vector<std::unique_ptr<Engine>> place_frozen_models(const Task& task, const Recipe& recipe,
                                                         Layout layout) {
  layout.recompute = {};
  std::vector<std::unique_ptr<Engine>> engines;
  for (const auto& model : task.frozen_models)
    engines.push_back(std::make_unique<Engine>(*model, SGD(SGDOptions()), recipe, layout));
  return engines;
}

/// One rank's part of a run.
class Trainer {
 public:
  Trainer(Config config, const TaskFactory& make_task, TrainOptions options)
      : config_(std::move(config)),
        options_(std::move(options)),
        device_choice_(explain_device(config_)),
        layout_(read_layout(config_)),
        task_(checked_task(config_, layout_, make_task)),
        recipe_(read_recipe(config_)),
        epoch_steps_(steps_in_epoch(config_, task_)),
        has_validation_(!validation_sets_of(task_).empty()),
        settings_(agreed_settings()),
        budget_choice_(complete_layout()),
        engine_(*task_.model, settings_.optimizer.optimizer_for(*task_.model), recipe_, layout_),
        frozen_engines_(place_frozen_models(task_, recipe_, layout_)) {}

  TrainSummary run() {
    open_folder();
    announce();
    take_steps();
    TrainSummary summary = summarise();
    refuse_divergence(summary);
    return summary;
  }

 private:
  using Clock = std::chrono::steady_clock;

  RunSettings agreed_settings() {
    RunSettings settings = read_run_settings(config_, epoch_steps_, has_validation_);
    require_same_recipe(recipe_with_data(config_, task_));
    return settings;
  }

  /// Returns a line on what a budget has chosen.
  std::string complete_layout() {
    layout_.static_graph = read_static_graph(config_, task_.static_graph);
    refuse_impossible_batch(config_, task_, recipe_);
    const Workload workload =
        workload_of(config_, task_, settings_.optimizer, recipe_, world_size());
    if (!settings_.budget) {
      refuse_what_cannot_fit(config_, task_, workload, settings_.optimizer, layout_);
      return "";
    }
    const MemoryBudget& budget = *settings_.budget;
    const MemoryPlan plan = Blame(config_, "memory_budget")
                                .during([&] { return fit_memory(workload, budget, layout_); }, "");
    resolve_layout(config_, plan.layout, budget);
    hold_to_budget(plan, budget);
    layout_ = plan.layout;
    return describe_choice(budget, plan);
  }

  void open_folder() {
    if (rank() == 0) files_.emplace(RunFolder::open(options_, config_, task_));
    folder_ = all_gather("open the run folder", files_ ? files_->path().string() : "")[0];
    checkpoints_.emplace(folder_, settings_, recipe_with_data(config_, task_), task_, engine_);
    if (task_.prepare) task_.prepare(folder_);
    if (!options_.resume) return;
    latest_ = checkpoints_->resume().value_or(StepRecord());
    if (files_) files_->continue_after(latest_.step, last_step(), config_, task_);
  }

  bool is_out_of_patience() const {
    return settings_.eval.patience > 0 && latest_.best.later_validations >= settings_.eval.patience;
  }

  int64_t last_step() const {
    if (is_out_of_patience()) return latest_.step;
    const int64_t steps = settings_.steps;
    return options_.stop_after > 0 ? std::min(options_.stop_after, steps) : steps;
  }

  std::string describe_length() const {
    if (config_.is("epochs", "none")) return "";
    return fmt::format("epochs: {}, of {} steps each; {} steps in all\n", config_.number("epochs"),
                       epoch_steps_, settings_.steps);
  }

  void announce() const {
    if (rank() != 0) return;
    print_message("{}{}{}{}{}{}{}{}run folder: {}\n", task_.description, describe_length(),
                  warn_of_schedule(config_, recipe_.schedule), budget_choice_, device_choice_,
                  engine_.describe(), describe_idle_keys(config_),
                  warn_of_idle_ranks(recipe_, engine_.busy_ranks()), folder_);
  }

  void take_steps() {
    std::optional<Validation> initial;
    if (has_validation_ && settings_.eval.is_first && engine_.steps_taken() == 0) {
      initial = validate(engine_, task_);
      if (rank() == 0) print_message("step 0  {}\n", describe(*initial));
    }
    std::optional<ProgressBar> progress;
    if (rank() == 0) progress.emplace(engine_.steps_taken(), last_step());
    std::optional<RunLogs> logs;
    if (rank() == 0)
      logs.emplace(files_->held_path(), settings_.logs, task_, engine_.steps_taken() + 1);

    std::optional<StepProfile> profile;
    if (options_.profile)
      profile.emplace(engine_.steps_taken() + 1, last_step(), files_ ? files_->held_path() : "");

    for (int64_t step = engine_.steps_taken() + 1; step <= last_step(); ++step) {
      if (profile) profile->before(step);
      latest_ = take_step();
      latest_.initial_validation = std::exchange(initial, std::nullopt);
      if (const std::string table = profile ? profile->after(step) : ""; !table.empty())
        progress->say(table);
      tokens_ += latest_.tokens;
      seconds_ += latest_.seconds;
      tokens_read_ += latest_.tokens_read.value_or(0);
      if (has_validation_ && settings_.eval.is_due(step, settings_.steps)) {
        latest_.best.observe(step, latest_.validation.emplace(validate(engine_, task_)).loss);
      }
      const bool is_told_to_stop = report_step();
      if (files_) files_->append(latest_);
      if (logs) logs->append(latest_);
      if (progress) progress->update(latest_);
      if (progress) follow_folder(*progress);
      checkpoints_->observe(latest_);
      const bool stops =
          largest_of_ranks("look for a stop signal", stop_requested() || is_told_to_stop) > 0;
      const bool saves = settings_.checkpoints.is_due(step, stops || step == last_step()) ||
                         (settings_.checkpoints.keeps_best && latest_.best.step == step);
      if (saves) {
        if (files_) files_->sync_metrics();  // a checkpoint is never ahead of them
        if (logs) logs->sync();
        const std::string warning = checkpoints_->save(latest_);
        if (progress && !warning.empty()) progress->say(warning);
      }
      if (progress && is_out_of_patience() && step < settings_.steps) {
        progress->say(fmt::format("stopping early: no validation since step {} had a lower loss",
                                  latest_.best.step));
      }
      if (!stops) continue;
      if (progress) {
        progress->say(fmt::format("stopping after step {}{}; {}", step,
                                  stop_requested() || !options_.on_step ? " on a signal" : "",
                                  saves ? "--resume continues from there"
                                        : "nothing is saved, since checkpoint.every is none"));
      }
      break;
    }
    checkpoints_->wait();
  }

  /// Returns whether the callback asks to stop.
  bool report_step() {
    if (!options_.on_step) return false;
    StepReport report{engine_,           latest_.step, latest_.loss,
                      latest_.grad_norm, latest_.lr,   latest_.metrics};
    if (latest_.validation) {
      report.validation_loss = latest_.validation->loss;
      report.validation_metrics = latest_.validation->metrics;
    }
    options_.on_step(report);
    latest_.metrics = std::move(report.metrics);
    return report.stop;
  }

  void follow_folder(ProgressBar& progress) {
    const std::string now = files_->present_path();
    if (std::exchange(folder_, now) == now) return;
    progress.say(
        fmt::format("note: the run's folder has moved to {}, and the run goes on there", now));
  }

  StepRecord take_step() {
    const Clock::time_point start = Clock::now();
    for (const MicroBatch micro : engine_.micro_batches()) task_.loss(micro).backward();
    GradientRecord gradients = inspect_gradients(settings_.logs, engine_);
    StepRecord record{engine_.step()};
    record.seconds =
        std::chrono::duration<double>(Clock::now() - start).count() - gradients.seconds;
    record.gradients = std::move(gradients);
    record.metrics = engine_.metrics();
    const auto tokens = record.metrics.extract(task_.tokens_metric);
    record.tokens = tokens ? record.weight * tokens.mapped() : record.weight;
    record.counts_targets = task_.count_tokens || !task_.tokens_metric.empty();
    record.best = latest_.best;
    const int64_t batch = recipe_.global_batch;
    if (task_.count_tokens && rank() == 0)
      record.tokens_read = task_.count_tokens((record.step - 1) * batch, batch);
    if (task_.epoch_samples > 0)
      record.epoch =
          static_cast<double>(record.step * batch) / static_cast<double>(task_.epoch_samples);
    return record;
  }

  TrainSummary summarise() {
    TrainSummary summary{
        .folder = folder_,
        .steps = latest_.step,
        .final_loss = latest_.loss,
        .validation_loss =
            latest_.validation ? std::optional(latest_.validation->loss) : std::nullopt,
        .weights_hash = engine_.weights_hash(),
        .tokens_per_s = seconds_ > 0 ? tokens_ / seconds_ : 0,
        .peak_tensor_bytes = largest_of_ranks("tensor peak", memory_stats().at_peak.total),
        .peak_rss_bytes = largest_of_ranks("resident peak", peak_resident_bytes()),
        .tokens_read_per_s = seconds_ > 0 ? static_cast<double>(tokens_read_) / seconds_ : 0,
        .best_step = latest_.best.step,
        .best_validation_loss = latest_.best.step > 0 ? latest_.best.loss : 0,
        .metrics = latest_.metrics};
    if (latest_.validation) summary.validation_metrics = latest_.validation->metrics;
    if (files_) files_->write_summary(summary);
    return summary;
  }

  /// A run that is only stopped may still recover.
  void refuse_divergence(const TrainSummary& summary) const {
    const bool has_ended = summary.steps == settings_.steps || is_out_of_patience();
    const bool is_finite = std::isfinite(summary.final_loss);
    if (!has_ended || (is_finite && std::isfinite(summary.validation_loss.value_or(0)))) return;
    all_gather("end the run", "");  // once the summary is written
    fail(
        "training has diverged: the {}loss of the last step is not finite. Try a lower rate, or a "
        "warm-up",
        is_finite ? "validation " : "");
  }

  Config config_;
  const TrainOptions options_;
  const std::string device_choice_;
  Layout layout_;
  const Task task_;
  const Recipe recipe_;
  const int64_t epoch_steps_;
  const bool has_validation_;
  const RunSettings settings_;
  const std::string budget_choice_;
  Engine engine_;
  const std::vector<std::unique_ptr<Engine>> frozen_engines_;

  std::string folder_;
  std::optional<RunFolder> files_;  // on rank 0
  std::optional<RunCheckpoints> checkpoints_;
  StepRecord latest_;
  double tokens_ = 0;
  int64_t tokens_read_ = 0;
  double seconds_ = 0;
};

}  // namespace
}  // namespace apps

TrainSummary run_training(Config config, const TaskFactory& make_task,
                          const TrainOptions& options) {
  TrainOptions now = options;
  apps::resume_if_restarted(config, now);
  apps::keep_choices_of_start(config, now);
  apps::apply_deepspeed_of_run(config, now);
  return apps::Trainer(std::move(config), make_task, std::move(now)).run();
}

}  // namespace lockstep
