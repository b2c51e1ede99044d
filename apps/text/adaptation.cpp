// Which part of the model is trained.
#include <algorithm>

#include "apps/text/sections.hpp"
#include "lockstep/nn/fine_tuning.hpp"
#include "runtime/fail.hpp"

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

/// Reports an InputError of `change` at the key's line.
void blaming(const Config& config, const std::string& key, const std::function<void()>& change) {
  try {
    change();
  } catch (const InputError& error) {
    config.reject(key, error.what());
  }
}

void add_adapters(const Config& config, ModuleBase& model) {
  LoraOptions options{.rank = config.integer("model.lora.rank"),
                      .dropout = config.number("model.lora.dropout")};
  options.alpha = config.is("model.lora.alpha", "auto") ? 2 * static_cast<double>(options.rank)
                                                        : config.number("model.lora.alpha");
  if (!config.is("model.lora.targets", "all")) options.targets = config.items("model.lora.targets");
  blaming(config, "model.lora.targets", [&] { apply_lora(model, options); });
}

}  // namespace

bool trains_part(const Config& config) {
  return config.integer("model.lora.rank") > 0 || !config.is("model.freeze", "none");
}

void adapt_model(const Config& config, ModuleBase& model) {
  if (config.integer("model.lora.rank") > 0) {
    add_adapters(config, model);
  } else if (!config.is_set("model.lora.rank")) {
    for (const char* key : {"model.lora.alpha", "model.lora.dropout", "model.lora.targets"}) {
      if (config.is_default(key)) continue;
      config.reject(key, "LoRA is off without model.lora.rank. Set that too, such as to 8.");
    }
  }
  if (config.is("model.freeze", "none")) return;
  blaming(config, "model.freeze", [&] { freeze(model, config.items("model.freeze")); });
  if (std::ranges::none_of(model.parameters(), &Tensor::requires_grad)) {
    config.reject("model.freeze", "that leaves nothing to train. Freeze less.");
  }
}

}  // namespace lockstep::apps
