#include "runtime/memory/memory_advice.hpp"
#include "zero/plan/rehearsal.hpp"
#include "zero/step/coordinator.hpp"

namespace lockstep::zero {
namespace {

std::string advise_on_activations(const Layout& layout) {
  std::string remedy = "Set recompute to blocks";
  if (layout.recompute.blocks == Recompute::kAllBlocks) {
    remedy = layout.offload_activations == Offload::none
                 ? fmt::format("Set zero.offload_activations to {}",
                               layout.device == Device::cuda ? "cpu" : "disk")
                 : "In a language model, set model.ff_piece";
  }
  return fmt::format(
      "No ZeRO stage will help with them. {}, or use a smaller micro-batch (batch.micro), which "
      "keeps the mathematics.",
      remedy);
}

std::string advise_on_state(const MemoryUse& use, const Layout& layout, int ranks) {
  const char* place = layout.device == Device::cuda ? "cpu" : "disk";
  std::vector<std::string> remedies;
  if (ranks == 1) {
    remedies.emplace_back("zero.stage=3 on several ranks (on one it saves nothing)");
  } else {
    remedies.emplace_back(layout.stage < 3 ? "zero.stage=3" : "more ranks");
  }
  if (layout.offload_optimizer == Offload::none) {
    remedies.push_back(fmt::format("zero.offload_optimizer={}", place));
  }
  if (layout.offload_params == Offload::none && use[Category::parameters] > 0) {
    remedies.push_back(fmt::format("zero.offload_params={} at stage 3", place));
  }
  if (layout.offload_gradients == Offload::none && use[Category::gradients] > 0) {
    remedies.push_back(fmt::format("zero.offload_gradients={}", place));
  }
  std::string text = "These would help: ";
  for (const std::string& remedy : remedies) text += remedy + "; ";
  text += "or a memory_budget, which chooses among them.";
  if (2 * use[Category::parameters] > use.total) {
    text +=
        " Frozen weights, as with LoRA, take less with precision=bf16 or model.quantize, which "
        "change the result.";
  }
  return text;
}

std::string advise_running_engine(const MemoryUse& now) {
  const auto* coordinator = static_cast<Coordinator*>(dist::World::current()->service.get());
  if (coordinator == nullptr || coordinator->engines().empty()) return "";
  const ShardedModel& model = coordinator->engines().front()->model();
  return advise(now, model.layout(), model.ranks());
}

const RegisterMemoryAdvice registration(advise_running_engine);

}  // namespace

std::string advise(const MemoryUse& use, const Layout& layout, int ranks) {
  if (use.total == 0) return "";
  const int64_t percent = 100 * use[Category::activations] / use.total;
  if (percent >= 50) {
    return fmt::format("Activations dominate, with {}%. {}\n", percent,
                       advise_on_activations(layout));
  }
  return fmt::format("Model state dominates, with {}%. {}\n", 100 - percent,
                     advise_on_state(use, layout, ranks));
}

}  // namespace lockstep::zero
