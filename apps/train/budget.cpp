#include "apps/train/budget.hpp"

#include "apps/train/validation.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {

Workload workload_of(const Config& config, const Task& task, const OptimizerSettings& optimizer,
                     const Recipe& recipe, int ranks) {
  Workload workload{*task.model, optimizer.optimizer_for(*task.model), recipe,
                    [loss = task.loss](const MicroBatch& micro) { loss(micro).backward(); }};
  workload.ranks = ranks;
  for (const auto& model : task.frozen_models) workload.frozen.push_back(model.get());
  workload.saves = !config.is("checkpoint.every", "none");
  for (const Task::ValidationSet& set : validation_sets_of(task)) {
    if (set.samples < recipe.micro_batch || workload.measure) continue;
    // The set may be too small for every rank to have a part of it.
    workload.measure = [loss = set.loss](MicroBatch micro) {
      micro.first_sample = 0;
      return loss(micro);
    };
  }
  return workload;
}

std::string describe_choice(const MemoryBudget& budget, const MemoryPlan& plan) {
  return fmt::format("memory budget of {}: chose {}, which should peak at {}\n",
                     format_bytes(budget.bytes), to_string(plan.layout),
                     format_bytes(plan.budget_bytes));
}

}  // namespace lockstep::apps
