#include "apps/train/task_setup.hpp"

#include "apps/settings/settings.hpp"
#include "apps/train/validation.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {

Task make_task_and_steps(Config& config, const TaskFactory& make_task) {
  if (config.is("epochs", "none")) {
    read_recipe(config);
  } else {
    Config trial = config;  // whose schedule has no length yet
    trial.resolve("schedule.type", "constant");
    read_recipe(trial);
    config.resolve("batch.micro", trial.text("batch.micro"));
  }
  Task task = make_task(config);
  bool is_whole = task.model && task.loss;
  for (const Task::ValidationSet& set : validation_sets_of(task))
    is_whole &= set.loss && set.samples > 0;
  if (!is_whole) {
    fail(
        "run_training: a Task needs a model and a loss, and a validation_loss if it has such "
        "samples");
  }
  for (const auto& model : task.frozen_models) {
    if (!model || model == task.model)
      fail(
          "run_training: each of a Task's frozen_models must be a model apart from the trained "
          "one");
    model->requires_grad_(false);
    model->eval();
  }
  resolve_steps(config, steps_in_epoch(config, task));
  return task;
}

int64_t steps_in_epoch(const Config& config, const Task& task) {
  const int64_t batch = config.integer("batch.global");
  return (task.epoch_samples + batch - 1) / batch;
}

}  // namespace lockstep::apps
