#include "lockstep/apps/trainer.hpp"

#include <algorithm>
#include <chrono>

#include "apps/settings/settings.hpp"
#include "apps/train/agreement.hpp"
#include "apps/train/budget.hpp"
#include "apps/train/checkpoints.hpp"
#include "apps/train/logs.hpp"
#include "apps/train/profile.hpp"
#include "apps/train/progress_bar.hpp"
#include "apps/train/run_folder.hpp"
#include "lockstep/apps/deepspeed.hpp"
#include "lockstep/runtime/memory.hpp"
#include "lockstep/runtime/random.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace apps {
namespace {

// A resumed run keeps the batch that DeepSpeed's rule gave it at the start.
Config with_deepspeed(Config config, const TrainOptions& options) {
  if (config.is("deepspeed", "none")) return config;
  std::string ranks = std::to_string(world_size());
  if (rank() == 0 && options.resume && holds_run(options.out)) {
    const Config earlier = read_run_config(options.out);
    if (earlier.is_number("deepspeed_ranks")) ranks = earlier.text("deepspeed_ranks");
  }
  const std::string report =
      apply_deepspeed(config, std::stoi(all_gather("read the DeepSpeed config", ranks)[0]));
  if (rank() == 0) fmt::print(stderr, "{}", report);
  return config;
}

// A resumed run keeps what the day and the release of its start decided.
Config with_choices_of_start(Config config, const TrainOptions& options) {
  if (!options.resume) return config;
  const std::optional<Config> earlier = rank() == 0 && holds_run(options.out)
                                            ? std::optional(read_run_config(options.out))
                                            : std::nullopt;
  for (const char* key : {kDataVersion, "data.chat_date"}) {
    const std::string value =
        all_gather("read the run's config", earlier ? earlier->text(key) : "")[0];
    const bool is_open =
        std::string_view(key) == kDataVersion ? !config.is_set(key) : config.is_default(key);
    if (is_open && !value.empty() && !config.is(key, value)) config.set(key, value, "the run");
  }
  return config;
}

Task checked_task(Config& config, const Layout& layout, const TaskFactory& make_task) {
  const StartSettings start = read_start_settings(config);
  if (start.threads) set_num_threads(static_cast<int>(*start.threads));
  set_default_device(layout.device);
  manual_seed(start.seed);
  Task task = make_task(config);
  if (!task.model || !task.loss || (task.validation_samples > 0 && !task.validation_loss)) {
    fail(
        "run_training: a Task needs a model and a loss, and a validation_loss if it has such "
        "samples");
  }
  check_recompute(config, layout, *task.model);
  if (task.start_hash) task.start_hash = [hash = task.start_hash()] { return hash; };
  require_same_recipe(recipe_with_data(config, task));
  return task;
}

std::string warn_of_idle_ranks(const Recipe& recipe) {
  const int64_t micro_batches = recipe.global_batch / recipe.micro_batch;
  const int64_t shares = (micro_batches + recipe.presum - 1) / recipe.presum;
  if (shares >= world_size()) return "";
  return fmt::format(
      "warning: only {} of {} ranks get a micro-batch. Lower batch.micro{} or raise batch.global "
      "to use them all.\n",
      shares, world_size(), recipe.presum > 1 ? " or batch.presum," : "");
}

/// One rank's part of a run.
class Trainer {
 public:
  Trainer(Config config, const TaskFactory& make_task, TrainOptions options)
      : config_(std::move(config)),
        options_(std::move(options)),
        device_choice_(explain_device(config_)),
        recipe_(read_recipe(config_)),
        layout_(read_layout(config_)),
        task_(checked_task(config_, layout_, make_task)),
        settings_(read_run_settings(config_)),
        budget_choice_(fit_layout_to_budget()),
        engine_(*task_.model, settings_.optimizer.optimizer_for(*task_.model), recipe_, layout_) {}

  TrainSummary run() {
    open_folder();
    announce();
    take_steps();
    return summarise();
  }

 private:
  using Clock = std::chrono::steady_clock;

  /// Returns a line on what was chosen.
  std::string fit_layout_to_budget() {
    if (!settings_.budget) return "";
    const MemoryBudget& budget = *settings_.budget;
    const MemoryPlan plan =
        fit_memory(workload_of(task_, settings_.optimizer, recipe_, world_size()), budget, layout_);
    resolve_layout(config_, plan.layout, budget);
    hold_to_budget(plan, budget);
    layout_ = plan.layout;
    return describe_choice(budget, plan);
  }

  void open_folder() {
    if (rank() == 0) files_ = RunFolder::open(options_, config_, task_);
    folder_ = all_gather("open the run folder", files_ ? files_->path().string() : "")[0];
    checkpoints_.emplace(folder_, settings_, recipe_with_data(config_, task_), task_, engine_);
    if (!options_.resume) return;
    latest_ = checkpoints_->resume().value_or(StepRecord());
    if (files_) files_->continue_after(latest_.step, last_step(), config_, task_);
  }

  int64_t last_step() const {
    const int64_t steps = settings_.steps;
    return options_.stop_after > 0 ? std::min(options_.stop_after, steps) : steps;
  }

  void announce() const {
    if (rank() != 0) return;
    fmt::print(stderr, "{}{}{}{}{}{}run folder: {}\n", task_.description, budget_choice_,
               device_choice_, engine_.describe(), describe_idle_keys(config_),
               warn_of_idle_ranks(recipe_), folder_);
  }

  void take_steps() {
    const int64_t steps = settings_.steps;
    const int64_t eval_every = settings_.eval_every;
    std::optional<ProgressBar> progress;
    if (rank() == 0) progress.emplace(engine_.steps_taken(), last_step());
    std::optional<RunLogs> logs;
    if (rank() == 0) logs.emplace(folder_, settings_.logs, engine_.steps_taken() + 1);

    std::optional<StepProfile> profile;
    if (options_.profile) profile.emplace(engine_.steps_taken() + 1, last_step(), folder_);

    for (int64_t step = engine_.steps_taken() + 1; step <= last_step(); ++step) {
      if (profile) profile->before(step);
      latest_ = take_step();
      if (const std::string table = profile ? profile->after(step) : ""; !table.empty())
        progress->say(table);
      tokens_ += latest_.weight;
      seconds_ += latest_.seconds;
      const bool validates = step == steps || (eval_every > 0 && step % eval_every == 0);
      if (validates && task_.validation_samples > 0) {
        latest_.validation_loss = engine_.evaluate(task_.validation_samples, task_.validation_loss);
      }
      if (files_) files_->append(latest_);
      if (logs) logs->append(latest_);
      if (progress) progress->update(latest_);
      const bool stops = largest_of_ranks("look for a stop signal", stop_requested()) > 0;
      const bool saves = settings_.checkpoints.is_due(step, stops || step == last_step());
      if (saves) {
        if (files_) files_->sync_metrics();  // a checkpoint is never ahead of them
        if (logs) logs->sync();
        checkpoints_->save(latest_);
      }
      if (!stops) continue;
      if (progress) {
        progress->say(fmt::format("stopping after step {} on a signal; {}", step,
                                  saves ? "--resume continues from there"
                                        : "nothing is saved, since checkpoint.every is none"));
      }
      break;
    }
    checkpoints_->wait();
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
    return record;
  }

  TrainSummary summarise() {
    TrainSummary summary{
        .folder = folder_,
        .steps = latest_.step,
        .final_loss = latest_.loss,
        .validation_loss = latest_.validation_loss,
        .weights_hash = engine_.weights_hash(),
        .tokens_per_s = seconds_ > 0 ? tokens_ / seconds_ : 0,
        .peak_tensor_bytes = largest_of_ranks("tensor peak", memory_stats().at_peak.total),
        .peak_rss_bytes = largest_of_ranks("resident peak", peak_resident_bytes())};
    if (files_) files_->write_summary(summary);
    return summary;
  }

  Config config_;
  const TrainOptions options_;
  const std::string device_choice_;
  const Recipe recipe_;
  Layout layout_;
  const Task task_;
  const RunSettings settings_;
  const std::string budget_choice_;
  Engine engine_;

  std::string folder_;
  std::optional<RunFolder> files_;  // on rank 0
  std::optional<RunCheckpoints> checkpoints_;
  StepRecord latest_;
  double tokens_ = 0;
  double seconds_ = 0;
};

}  // namespace
}  // namespace apps

TrainSummary run_training(Config config, const TaskFactory& make_task,
                          const TrainOptions& options) {
  config = apps::with_choices_of_start(std::move(config), options);
  return apps::Trainer(apps::with_deepspeed(std::move(config), options), make_task, options).run();
}

}  // namespace lockstep
