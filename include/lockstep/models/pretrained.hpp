// Models in Hugging Face's families and folders. docs/models.md lists the families.
#pragma once

#include "lockstep/models/language_model.hpp"

namespace lockstep {

class Tokenizer;

/// `model` is a folder or a name, as for find_model(). A PEFT adapter gives its base with the
/// adapter merged. Weights are read when they are first used, so an Engine made afterwards reads
/// only this rank's shards. `dropout` replaces the model's own. What would be computed wrongly
/// throws InputError that names the option.
std::shared_ptr<LanguageModel> load_pretrained(const std::string& model, double dropout = 0);

/// The model that a config.json describes, with random weights.
std::shared_ptr<LanguageModel> model_from_config(const std::string& file, double dropout = 0);

struct SaveOptions {
  DType dtype = DType::float32;
  const Tokenizer* tokenizer = nullptr;  // saved too, if given
};

/// Writes a folder that `transformers` loads, with any adapters merged, and holds one weight at a
/// time. Call it on one rank.
void save_pretrained(LanguageModel& model, const std::string& folder,
                     const SaveOptions& options = {});

/// Writes the model's LoRA adapters as a folder that PEFT loads. `base` is the name or the folder
/// of the model that they belong to.
void save_adapter(LanguageModel& model, const std::string& folder, const std::string& base,
                  const SaveOptions& options = {});

/// Changes whenever the parameters' values or the options that the model computes by do, dropout
/// aside. Weights that have not been used yet stay without memory.
std::string content_hash(const LanguageModel& model);

/// For a mixture of experts: how much of its balancing loss joins the loss in training. It starts
/// as `router_aux_loss_coef` if the config sets `output_router_logits`, and otherwise as 0. Other
/// models have none, and refuse a weight above 0.
std::optional<double> balancing_weight(const LanguageModel& model);
void set_balancing_weight(LanguageModel& model, double weight);

/// What all families have in common. A size of 0 is left to the family, or is one that it lacks.
struct ModelShape {
  std::string type;  // such as "llama"
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t width = 0;
  int64_t ff_width = 0;
  int64_t context = 0;
  int64_t vocab = 0;
  std::optional<bool> tie_embeddings;
};

bool is_model_type(const std::string& type);
ModelShape shape_of(const LanguageModel& model);
/// With random weights.
std::shared_ptr<LanguageModel> model_from_shape(const ModelShape& shape, double dropout = 0);

}  // namespace lockstep
