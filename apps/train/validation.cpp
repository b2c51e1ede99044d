#include "apps/train/validation.hpp"

#include "runtime/fail.hpp"

namespace lockstep::apps {

std::vector<Task::ValidationSet> validation_sets_of(const Task& task) {
  if (!task.validation_sets.empty() || task.validation_samples == 0) return task.validation_sets;
  return {{"", task.validation_loss, task.validation_samples}};
}

Validation validate(Engine& engine, const Task& task) {
  const std::vector<Task::ValidationSet> sets = validation_sets_of(task);
  double weights = 0;
  for (const Task::ValidationSet& set : sets) weights += set.weight;
  Validation validation;
  for (const Task::ValidationSet& set : sets) {
    const double loss = engine.evaluate(set.samples, set.loss);
    const double share = set.weight / weights;
    validation.loss += share * loss;
    for (const auto& [name, value] : engine.metrics()) {
      if (name != task.tokens_metric) validation.metrics[name] += share * value;
    }
    if (sets.size() > 1) validation.losses.emplace_back(set.name, loss);
  }
  return validation;
}

std::string describe(const Validation& validation) {
  std::string text = fmt::format("validation loss {:.4f}", validation.loss);
  if (validation.metrics.contains("accuracy"))
    text += fmt::format(", accuracy {:.1f}%", 100 * validation.metrics.at("accuracy"));
  for (const char* name : {"kl", "reward"}) {
    if (validation.metrics.contains(name))
      text += fmt::format(", {} {:.4f}", name, validation.metrics.at(name));
  }
  for (const auto& [name, loss] : validation.losses) text += fmt::format("; {} {:.4f}", name, loss);
  return text;
}

}  // namespace lockstep::apps
