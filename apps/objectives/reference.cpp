#include "apps/objectives/reference.hpp"

#include <algorithm>

#include "apps/text/model_settings.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/models/scoring.hpp"
#include "lockstep/nn/modules/linear.hpp"

namespace lockstep::apps {
namespace {

constexpr const char* kReference = "objective.reference";

const RegisterKeys reference_keys{
    {kReference, KeyKind::recipe,
     ValueType::one_of({"auto", "copy", "base", "cached"}) | model_name_or_folder(), "auto",
     "For dpo and grpo: [the reference](post-training.md#the-reference). auto is base where only "
     "fresh adapters are trained, and else copy."}};

bool trains_only_fresh_adapters(const ObjectiveSetup& setup) {
  return setup.config.is("model.lora.continue", "false") &&
         std::ranges::all_of(setup.model->named_parameters(), [](const NamedTensor& named) {
           return !named.tensor.requires_grad() || named.name.find(".lora_") != std::string::npos;
         });
}

/// While it lives, a model is in eval mode, and perhaps without its adapters.
class AsReference {
 public:
  AsReference(LanguageModel& model, bool turns_adapters_off)
      : model_(model), was_training_(model.is_training()) {
    model.eval();
    if (!turns_adapters_off) return;
    for (const auto& [name, module] : model.named_modules()) {
      if (auto* layer = dynamic_cast<Linear*>(module))
        adapters_.emplace_back(layer, std::move(layer->adapter));
    }
  }
  ~AsReference() {
    for (auto& [layer, adapter] : adapters_) layer->adapter = std::move(adapter);
    model_.train(was_training_);
  }
  AsReference(const AsReference&) = delete;
  AsReference& operator=(const AsReference&) = delete;

 private:
  LanguageModel& model_;
  bool was_training_;
  std::vector<std::pair<Linear*, decltype(Linear::adapter)>> adapters_;
};

}  // namespace

Reference::Reference(ObjectiveSetup& setup) : model_(setup.model) {
  Config& config = setup.config;
  const bool has_base = trains_only_fresh_adapters(setup);
  if (config.is(kReference, "auto")) config.resolve(kReference, has_base ? "base" : "copy");
  std::string kind = config.text(kReference);
  if (kind == "base") {
    if (!has_base)
      config.reject(kReference,
                    "that needs a run which trains fresh LoRA adapters alone. Use auto.");
    turns_adapters_off_ = true;
    kind = "the model with its adapters off";
  } else if (kind == "cached") {
    is_cached_ = true;
    kind = "the scores of the model as the run began";
  } else if (kind == "copy") {
    model_ = setup.add_frozen_copy();
    kind = "a frozen copy of the model as the run began";
  } else {
    model_ = setup.add_frozen_model(kReference);
  }
  setup.task.description += "reference: " + kind + "\n";
}

Tensor Reference::log_probs(const std::vector<Document>& documents, double temperature) const {
  const NoGrad no_grad;
  const AsReference as_reference(*model_, turns_adapters_off_);
  return target_log_probs(*model_, documents, temperature);
}

}  // namespace lockstep::apps
