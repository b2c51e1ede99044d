// Next-token prediction on text: the `model` and `data` sections of a config.
#pragma once

#include "lockstep/apps/trainer.hpp"
#include "lockstep/models/language_model.hpp"
#include "lockstep/models/tokenizer_folder.hpp"

namespace lockstep {

/// The TaskFactory of `lockstep train`.
Task language_modeling_task(Config& config);

struct TextModel {
  std::shared_ptr<LanguageModel> model;
  std::shared_ptr<Tokenizer> tokenizer;
  int64_t context = 0;  // that a run was trained with, or else the model's own
};

/// `model` is a run folder, whose latest weights are taken with any adapters merged, or what
/// load_pretrained() takes. A run's data is not needed. A quantized base stays so, under its
/// adapters.
TextModel load_text_model(const std::string& model);
/// A run's `step` is latest, best, or the number of a saved one.
TextModel load_text_model(const std::string& model, const std::string& step);

struct ExportOptions {
  bool adapter = false;  // a LoRA run's adapter alone, for PEFT
  DType dtype = DType::float32;
  std::string step = "latest";
  bool q8_0 = false;  // for GGUF, in place of `dtype`
  /// For a run with model.quantize: takes the base as it came, not as the run has rounded it.
  bool original_base = false;
};

/// Writes such a model and its tokenizer into a new or empty folder, for `transformers`. A name
/// that ends in .gguf gives a new file for llama.cpp instead.
void export_model(const std::string& model, const std::string& folder,
                  const ExportOptions& options = {});

}  // namespace lockstep
