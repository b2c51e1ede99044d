#include "apps/train/fit.hpp"

#include "lockstep/dist/job.hpp"
#include "runtime/fail.hpp"
#include "runtime/memory/host_memory.hpp"

namespace lockstep::apps {
namespace {

// Sizes are doubles here, since their products may pass any integer.

double memory_of_rank() {
  const int neighbours = std::max(ranks_per_host(), 1);
  return static_cast<double>(std::min(host_memory_bytes() / neighbours, process_memory_limit()));
}

std::string shortfall(const char* what, double bytes) {
  const auto shown = [](double size) {
    return format_bytes(static_cast<int64_t>(std::min(size, 0x1p62)));
  };
  return fmt::format("{} at least {}, and this host has {} for a rank.", what, shown(bytes),
                     shown(memory_of_rank()));
}

double least_state_bytes(const Workload& workload, const OptimizerSettings& optimizer,
                         const Layout& layout, bool may_be_quantized) {
  const auto share = [&](Offload place, bool is_sharded) {
    return place == Offload::disk ? 0.0 : is_sharded ? 1.0 / workload.ranks : 1.0;
  };
  const auto states =
      static_cast<double>(optimizer.matrix_rule ? 1 : optimizer.rule->state_names().size());
  const double of_weight = static_cast<double>(element_size(workload.recipe.precision)) *
                           share(layout.offload_params, layout.stage == 3);
  constexpr double kStateBytes[] = {4, 2, 1};
  const double of_training = 4 * share(layout.offload_gradients, true) +
                             kStateBytes[static_cast<int>(workload.recipe.optimizer_state)] *
                                 states * share(layout.offload_optimizer, layout.stage > 0);
  double bytes = 0;
  for (const Tensor& parameter : workload.model.parameters()) {
    // No quantized weight takes less than half a byte.
    const double shrinking =
        may_be_quantized && !parameter.requires_grad()
            ? 0.5 / static_cast<double>(element_size(workload.recipe.precision))
            : 1;
    bytes += static_cast<double>(parameter.numel()) *
             (of_weight * shrinking + (parameter.requires_grad() ? of_training : 0));
  }
  return bytes;
}

[[noreturn]] void refuse_model(const Config& config, double bytes) {
  const std::string problem =
      shortfall("training this model takes", bytes) +
      " Use a smaller one, LoRA with model.quantize, or a memory_budget, which offloads to "
      "disk; `plan` shows what each takes.";
  if (!config.is_default("model.from")) config.reject("model.from", problem);
  std::string first;
  std::string others;
  for (const char* key :
       {"model.width", "model.layers", "model.vocab", "model.ff_width", "model.lora.rank"}) {
    if (!config.is_set(key)) continue;
    if (first.empty()) {
      first = key;
    } else {
      others += fmt::format("with {}={}, ", key, config.text(key));
    }
  }
  if (!first.empty()) config.reject(first, others + problem);
  throw InputError(problem);
}

[[noreturn]] void refuse_micro_batch(const Config& config, double bytes) {
  const std::string problem = shortfall("a micro-batch then takes", bytes);
  if (config.integer("batch.micro") == 1)
    config.reject("model.context", problem + " Lower it, or set recompute to blocks.");
  config.reject("batch.micro",
                problem + " Lower it, which keeps the mathematics; by default it is batch.global.");
}

}  // namespace

void refuse_impossible_batch(const Config& config, const Task& task, const Recipe& recipe) {
  constexpr double kRecordBytes = 256;
  constexpr double kTokenBytes = 16;
  const auto micro = static_cast<double>(recipe.micro_batch);
  const double records = kRecordBytes * static_cast<double>(recipe.global_batch) / micro;
  if (records > memory_of_rank())
    config.reject("batch.global",
                  shortfall("the losses of a step alone take", records) + " Lower it.");
  const double tokens =
      task.count_tokens ? kTokenBytes * micro * static_cast<double>(task.count_tokens(0, 1)) : 0;
  if (tokens > memory_of_rank()) refuse_micro_batch(config, tokens);
}

void refuse_what_cannot_fit(const Config& config, const Task& task, const Workload& workload,
                            const OptimizerSettings& optimizer, const Layout& layout) {
  if (layout.device != Device::cpu) return;
  const double state =
      least_state_bytes(workload, optimizer, layout, !config.is("model.quantize", "none"));
  if (state > memory_of_rank()) refuse_model(config, state);
  // A block holds at least 8 such activations at once, and hardly more than 40.
  const double activation = static_cast<double>(task.activation_elements) *
                            static_cast<double>(workload.recipe.micro_batch) *
                            static_cast<double>(element_size(workload.recipe.precision));
  if (8 * activation > memory_of_rank()) refuse_micro_batch(config, 8 * activation);
  if (activation == 0) return;
  const auto blocks = static_cast<double>(config.integer("model.layers"));
  if (2 * state + 40 * (blocks + 1) * activation < memory_of_rank()) return;

  const MemoryPlan plan = plan_memory(workload, layout);
  const auto needed = static_cast<double>(plan.peak_tensor_bytes);
  if (needed <= memory_of_rank()) return;
  const MemoryUse& use = plan.ranks[0].device;
  if (2 * use[Category::activations] > use.total) refuse_micro_batch(config, needed);
  refuse_model(config, needed);
}

}  // namespace lockstep::apps
