#pragma once

#include "nn/pretrained/family.hpp"

namespace lockstep {

/// A model with its config.json, which says more than the model knows, such as its special tokens.
struct DescribedModel {
  std::shared_ptr<LanguageModel> model;
  ConfigFile config;
};

/// A folder that holds a whole model.
DescribedModel read_model_folder(const std::string& folder, double dropout);
/// A folder that holds a PEFT adapter: its base, with the adapter merged.
DescribedModel read_adapter_folder(const std::string& folder, double dropout);
/// Either.
DescribedModel read_pretrained(const std::string& folder, double dropout);

void write_model_folder(LanguageModel& model, ConfigFile config, const std::string& folder,
                        DType dtype);

/// Changes whenever the values of the parameters or the options that the model reads do. It keeps
/// no weight in memory.
std::string content_hash(const LanguageModel& model);

}  // namespace lockstep
