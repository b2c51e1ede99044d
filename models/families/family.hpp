// A family is one `model_type` of config.json. Each has a file in families/.
#pragma once

#include <map>
#include "lockstep/models/pretrained.hpp"
#include "models/config_file.hpp"

namespace lockstep {

/// A multimodal `model_type`, which holds a family's model under `text_config`.
struct Wrapper {
  std::string type;
  bool ties_embeddings = false;  // by default
  /// The starts of the names of its other weights.
  std::vector<std::string> other_weights;
  /// What precedes the text model's modules in the model that AutoModelForCausalLM makes of it.
  std::string module_prefix;
};

struct Family {
  std::string type;
  std::string architecture;  // the class in transformers
  /// Precedes the names of all stored weights but the head's. Some files leave it out.
  std::string prefix;
  std::string head = "lm_head";
  bool stores_linears_transposed = false;
  /// The ends of the names of stored tensors that hold nothing learned.
  std::vector<std::string> constants;
  /// What config.json calls the sizes that the family has.
  std::vector<std::pair<int64_t ModelShape::*, std::string>> size_keys;

  /// A JSON object: what transformers takes for the keys that a config leaves out.
  std::string defaults = "{}";
  std::optional<Wrapper> wrapper;
  /// For the manual: what sets the family apart, and the published models that it was checked on.
  std::string summary;
  std::string checked_on;

  std::shared_ptr<LanguageModel> (*make)(const ConfigFile& config, double dropout) = nullptr;
  /// For a public class: writes a model's options into `config`. False if the family cannot
  /// express them.
  bool (*describe)(const LanguageModel& model, ConfigFile& config) = nullptr;
  /// Each gives a new model, whose config has only the sizes, options that suit those.
  std::vector<void (*)(ConfigFile& config)> fit_new;

  std::string stored_name(const std::string& parameter) const {
    return parameter.starts_with(head + ".") ? parameter : prefix + parameter;
  }
};

/// Define one at namespace scope.
struct RegisterFamily {
  explicit RegisterFamily(const Family& family);
};

const std::map<std::string, Family>& all_families();

/// In the config of a text model, the type of the multimodal model that it was taken from.
inline constexpr const char* kTakenFrom = "lockstep_taken_from";
/// The text model's config, if this is that of a multimodal model, and otherwise itself.
ConfigFile text_config_of(const ConfigFile& config);

/// Refuses a config of no known family.
const Family& family_of(const ConfigFile& config);

/// With random weights. It notes the keys that it does not know.
std::shared_ptr<LanguageModel> make_model(const ConfigFile& config, double dropout);

/// All options of a model, in the family that can express them.
ConfigFile config_of(const LanguageModel& model);

/// For families: a size that is small enough for no count of elements to overflow.
int64_t read_size(const ConfigFile& config, const std::string& key,
                  std::optional<int64_t> otherwise = {});
/// A finite number above 0.
double read_positive(const ConfigFile& config, const std::string& key,
                     std::optional<double> otherwise = {});
/// The same, or 0 if the key is missing.
double read_bound(const ConfigFile& config, const std::string& key);
int64_t read_layer_count(const ConfigFile& config, const std::string& key);

}  // namespace lockstep
