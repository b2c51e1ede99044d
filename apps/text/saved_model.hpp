// Reading a MODEL: a run folder, a Hugging Face folder or a Hugging Face name.
#pragma once

#include "apps/config/blame.hpp"
#include "lockstep/data/corpus.hpp"
#include "lockstep/models/pretrained.hpp"

namespace lockstep::apps {

/// In the folder of a run with `model.from`: that model's config.json. Under its own name, the
/// folder would pass for a model.
constexpr const char* kRunModelFile = "model.json";

/// How a run trained its model.
struct TrainedAs {
  int64_t context;
  bool has_adapters;
  std::optional<std::string> base;  // the MODEL that it started from
  Blame base_key;
  std::string base_step;
  bool continues_adapter;
  bool has_grown = false;  // beyond the vocabulary of its base
};

struct SavedModel {
  std::shared_ptr<LanguageModel> model;
  std::string folder;
  std::optional<TrainedAs> run;  // of a run folder
};

/// The model is as it was trained, with its adapters and its frozen parts. `step` is as for
/// load_run_weights().
SavedModel read_saved_model(const std::string& model, const std::string& step, double dropout = 0);

/// Merges the adapters, takes a classifier's head off, and leaves nothing frozen.
void make_plain(LanguageModel& model);

/// That of a model's folder, whose template writes chats as the model was trained on them.
std::shared_ptr<Tokenizer> tokenizer_as_trained(const std::string& folder, int64_t vocab_size);

/// The tokens that end the model's texts, and its answers under `options`.
std::vector<Token> end_tokens_of(const Tokenizer& tokenizer, const CorpusOptions& options);

}  // namespace lockstep::apps
