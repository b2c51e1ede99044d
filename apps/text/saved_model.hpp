// Reading a MODEL: a run folder, a Hugging Face folder or a Hugging Face name.
#pragma once

#include "apps/config/blame.hpp"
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
};

struct SavedModel {
  std::shared_ptr<LanguageModel> model;
  std::string folder;
  std::optional<TrainedAs> run;  // of a run folder
};

/// A run's model is as it was trained, with its adapters and its frozen parts.
SavedModel read_saved_model(const std::string& model, double dropout = 0);

/// With adapters merged and nothing frozen.
SavedModel read_plain_model(const std::string& model, double dropout = 0);

}  // namespace lockstep::apps
