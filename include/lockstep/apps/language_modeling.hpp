// Next-token prediction on text: the `model` and `data` sections of a config.
#pragma once

#include "lockstep/apps/trainer.hpp"
#include "lockstep/nn/models/language_model.hpp"
#include "lockstep/nn/tokenizer.hpp"

namespace lockstep {

/// The TaskFactory of `lockstep train`.
Task language_modeling_task(Config& config);

struct TextModel {
  std::shared_ptr<LanguageModel> model;
  std::shared_ptr<Tokenizer> tokenizer;
};

/// The latest weights and the tokenizer in a run folder. The run's data is not needed.
TextModel load_text_model(const std::string& folder);

}  // namespace lockstep
