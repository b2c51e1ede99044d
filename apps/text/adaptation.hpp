#pragma once

#include "apps/config/blame.hpp"
#include "lockstep/data/tokenizer.hpp"
#include "lockstep/models/language_model.hpp"
#include "lockstep/nn/fine_tuning.hpp"
#include "lockstep/nn/quantize.hpp"

namespace lockstep::apps {

/// Which part of a model is trained: `model.lora` and `model.freeze`, and how the rest is kept.
struct Adaptation {
  std::optional<LoraOptions> lora;
  bool continues = false;  // the adapters that the model has
  Blame targets_key;
  Blame train_key;
  std::vector<std::string> frozen;  // patterns
  Blame freeze_key;
  Quantization quantization = Quantization::none;

  bool trains_part() const { return lora || !frozen.empty(); }
  void apply_to(LanguageModel& model) const;
};

/// Whether the run trains the adapters that `base` has.
bool resolve_continuing(Config& config, LanguageModel& base);

/// Decides on `model.lora.train`, and returns a note or a warning, or nothing.
std::string resolve_trained_modules(Config& config, const LanguageModel& model,
                                    const Tokenizer& tokenizer, std::optional<Token> answer_end,
                                    bool has_grown);

Adaptation read_adaptation(const Config& config);

ValueType quantization_type();
Quantization quantization_named(const std::string& name);
/// Applies `model.quantize` to a frozen model, such as a reference or a teacher.
void quantize_frozen(const Config& config, LanguageModel& model);

}  // namespace lockstep::apps
