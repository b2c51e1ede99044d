#include "apps/train/budget.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "apps/config/numbers.hpp"
#include "apps/train/settings.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

// "768MiB", "1.5 GB" or "2g". A lone letter is binary, as in container limits.
std::optional<int64_t> parse_size(std::string text) {
  std::erase(text, ' ');
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  const std::string prefixes = "kmgt";
  const size_t unit = text.find_first_of(prefixes);
  if (unit == std::string::npos) return {};
  const std::string suffix = text.substr(unit + 1);
  const std::optional<double> number = parse_number(text.substr(0, unit));
  if (!number || !(suffix.empty() || suffix == "i" || suffix == "ib" || suffix == "b")) return {};
  const double bytes =
      *number * std::pow(suffix == "b" ? 1000 : 1024, prefixes.find(text[unit]) + 1);
  return bytes >= 1 && bytes < 0x1p60 ? std::optional(static_cast<int64_t>(bytes)) : std::nullopt;
}

const ValueType size_type{"a size such as 768MiB or 2GB", [](const std::string& item, const auto&) {
                            return parse_size(item) ? std::optional(item) : std::nullopt;
                          }};

const RegisterKeys budget_keys{
    {"memory_budget", KeyKind::layout, ValueType::one_of({"none"}) | size_type, "none",
     "The most memory for each rank: the process's on the CPU, or the GPU's. It chooses recompute "
     "and the zero keys that are left unset."},
};

}  // namespace

Workload workload_of(const Config& config, const Task& task, const Recipe& recipe, int ranks) {
  Workload workload{*task.model, make_optimizer(config, *task.model), recipe,
                    [loss = task.loss](const MicroBatch& micro) { loss(micro).backward(); }};
  workload.ranks = ranks;
  if (task.validation_samples >= recipe.micro_batch) {
    // The set may be too small for every rank to have a part of it.
    workload.measure = [loss = task.validation_loss](MicroBatch micro) {
      micro.first_sample = 0;
      return loss(micro);
    };
  }
  return workload;
}

std::optional<MemoryBudget> read_budget(const Config& config) {
  if (config.is("memory_budget", "none")) return {};
  return MemoryBudget{.bytes = *parse_size(config.text("memory_budget")),
                      .stage = !config.is_set("zero.stage"),
                      .offload_optimizer = !config.is_set("zero.offload_optimizer"),
                      .offload_params = !config.is_set("zero.offload_params"),
                      .offload_gradients = !config.is_set("zero.offload_gradients"),
                      .recompute = !config.is_set("recompute")};
}

MemoryPlan fit_config(Config& config, const Workload& workload, const MemoryBudget& budget,
                      const Layout& layout) {
  MemoryPlan plan = fit_memory(workload, budget, layout);
  const Layout& chosen = plan.layout;
  config.resolve("zero.stage", std::to_string(chosen.stage));
  config.resolve("zero.offload_optimizer", spell(chosen.offload_optimizer));
  config.resolve("zero.offload_params", spell(chosen.offload_params));
  config.resolve("zero.offload_gradients", spell(chosen.offload_gradients));
  if (budget.recompute && chosen.recompute.blocks != 0) {
    const bool all = chosen.recompute.blocks == Recompute::kAllBlocks;
    config.resolve("recompute", all ? "blocks" : std::to_string(chosen.recompute.blocks));
  }
  return plan;
}

std::string describe_choice(const MemoryBudget& budget, const MemoryPlan& plan) {
  return fmt::format("memory budget of {}: chose {}, which should peak at {}\n",
                     format_bytes(budget.bytes), to_string(plan.layout),
                     format_bytes(plan.budget_bytes));
}

}  // namespace lockstep::apps
