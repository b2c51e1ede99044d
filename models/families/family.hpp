// A family is one `model_type` of config.json. Each has a file in families/.
#pragma once

#include "lockstep/models/pretrained.hpp"
#include "models/config_file.hpp"

namespace lockstep {

struct Family {
  std::string type;
  std::string architecture;  // the class in transformers
  /// Precedes the names of all stored weights but the head's. Some files leave it out.
  std::string prefix;
  bool stores_linears_transposed = false;
  /// The ends of the names of stored tensors that hold nothing learned.
  std::vector<std::string> constants;
  /// What config.json calls the sizes that the family has.
  std::vector<std::pair<int64_t ModelShape::*, std::string>> size_keys;

  std::shared_ptr<LanguageModel> (*make)(const ConfigFile& config, double dropout) = nullptr;
  /// Writes every option of a model into `config`. False if the family cannot express them.
  bool (*describe)(const LanguageModel& model, ConfigFile& config) = nullptr;

  std::string stored_name(const std::string& parameter) const {
    return parameter.starts_with("lm_head.") ? parameter : prefix + parameter;
  }
};

/// Define one at namespace scope.
struct RegisterFamily {
  explicit RegisterFamily(const Family& family);
};

/// Refuses a config of no known family.
const Family& family_of(const ConfigFile& config);

/// With random weights.
std::shared_ptr<LanguageModel> make_model(const ConfigFile& config, double dropout);

/// All options of a model, in the family that can express them.
ConfigFile config_of(const LanguageModel& model);

/// For families: a size that is small enough for no count of elements to overflow.
int64_t read_size(const ConfigFile& config, const std::string& key,
                  std::optional<int64_t> otherwise = {});
int64_t read_layer_count(const ConfigFile& config, const std::string& key);

}  // namespace lockstep
