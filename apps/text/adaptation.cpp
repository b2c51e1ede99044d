#include "apps/text/adaptation.hpp"
#include "lockstep/nn/module.hpp"

#include <algorithm>

namespace lockstep::apps {
namespace {

constexpr int64_t kMaxRank = 1'000'000;

const RegisterKeys adaptation_keys{
    {"model.freeze", KeyKind::recipe, ValueType::text("a pattern").list(), "none",
     "The modules and parameters that are not trained; none for none."},
    {"model.lora.rank", KeyKind::recipe, ValueType::integer(0, kMaxRank), "0",
     "Above 0, the model is frozen and LoRA adapters of this rank are trained."},
    {"model.lora.alpha", KeyKind::recipe, ValueType::one_of({"auto"}) | ValueType::number(0),
     "auto", "An adapter's result is multiplied by alpha / rank; auto is twice the rank."},
    {"model.lora.dropout", KeyKind::recipe, ValueType::number(0, 1), "0",
     "The probability of dropping an adapter's input in training."},
    {"model.lora.targets", KeyKind::recipe, ValueType::text("a pattern").list(), "all",
     "The linear layers of the blocks that get an adapter, such as q_proj; all for all."},
};

std::optional<LoraOptions> read_lora(const Config& config) {
  if (!config.is_set("model.lora.rank")) {
    for (const char* key : {"model.lora.alpha", "model.lora.dropout", "model.lora.targets"}) {
      if (config.is_default(key)) continue;
      config.reject(key, "LoRA is off without model.lora.rank. Set that too, such as to 8.");
    }
  }
  if (config.integer("model.lora.rank") == 0) return {};
  LoraOptions options{.rank = config.integer("model.lora.rank"),
                      .dropout = config.number("model.lora.dropout")};
  options.alpha = config.is("model.lora.alpha", "auto") ? 2 * static_cast<double>(options.rank)
                                                        : config.number("model.lora.alpha");
  if (!config.is("model.lora.targets", "all")) options.targets = config.items("model.lora.targets");
  return options;
}

}  // namespace

Adaptation read_adaptation(const Config& config) {
  Adaptation adaptation{.lora = read_lora(config),
                        .targets_key = {config, "model.lora.targets"},
                        .freeze_key = {config, "model.freeze"}};
  if (!config.is("model.freeze", "none")) adaptation.frozen = config.items("model.freeze");
  return adaptation;
}

void Adaptation::apply_to(ModuleBase& model) const {
  if (lora) targets_key.during([&] { apply_lora(model, *lora); }, "");
  if (frozen.empty()) return;
  freeze_key.during([&] { freeze(model, frozen); }, "");
  if (std::ranges::none_of(model.parameters(), &Tensor::requires_grad)) {
    freeze_key.reject("that leaves nothing to train. Freeze less.");
  }
}

}  // namespace lockstep::apps
