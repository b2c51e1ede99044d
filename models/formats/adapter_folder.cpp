// LoRA adapters in PEFT's format.
#include <cmath>

#include "lockstep/data/tokenizer.hpp"
#include "lockstep/models/hub.hpp"
#include "models/file_names.hpp"
#include "models/formats/model_folder.hpp"
#include "models/formats/stored_weights.hpp"
#include "nn/lazy_parameter.hpp"
#include "nn/lora.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

constexpr const char* kPeftPrefix = "base_model.model.";

std::string stored_factor(const Family& family, const std::string& layer, char factor) {
  return fmt::format("{}{}.lora_{}.weight", kPeftPrefix, family.stored_name(layer), factor);
}

/// Variants with tensors of their own are refused for those.
LoraOptions read_options(const ConfigFile& config) {
  config.require("peft_type", {"LORA"});
  config.require("use_dora", {false});
  config.require("use_qalora", {false});
  // The others, such as PiSSA, change the base model too.
  config.require("init_lora_weights", {true, false, "gaussian", "eva", "orthogonal"});
  const char* const kPlainOnly = "Lockstep computes only plain LoRA. Merge the adapter with PEFT.";
  for (const char* key : {"rank_pattern", "alpha_pattern"}) {
    if (!config.section(key).keys().empty()) config.reject(key, kPlainOnly);
  }
  for (const char* key : {"layer_replication", "alora_invocation_tokens", "arrow_config"}) {
    if (config.has(key)) config.reject(key, kPlainOnly);
  }
  LoraOptions options{
      .rank = read_size(config, "r"), .alpha = config.number("lora_alpha"), .targets = {}};
  if (config.flag("use_rslora", false))
    options.alpha *= std::sqrt(static_cast<double>(options.rank));
  return options;
}

}  // namespace

std::string name_of_base(const std::string& folder) {
  const ConfigFile config = ConfigFile::read(folder + "/" + kAdapterConfigFile);
  const std::string name = config.text("base_model_name_or_path");
  return config.has("revision") ? name + "@" + config.text("revision") : name;
}

std::shared_ptr<LanguageModel> read_adapter_folder(const std::string& folder, double dropout) {
  const ConfigFile config = ConfigFile::read(folder + "/" + kAdapterConfigFile);
  LoraOptions options = read_options(config);
  StoredWeights stored(folder, {kAdapterWeightsFile});
  auto base = read_whole_model(name_of_base(folder), dropout);
  const Family& family = family_of(config_of(*base));
  if (family.wrapper) {
    for (const char* start : {"model.language_model.", "language_model.model."}) {
      stored.rename(std::string(kPeftPrefix) + start, kPeftPrefix + family.prefix);
    }
  }
  const std::vector<NamedLinear> layers = linears_of(*base);
  for (const auto& [name, layer] : layers) {
    if (stored.has(stored_factor(family, name, 'A'))) options.targets.push_back(name);
  }
  if (!options.targets.empty()) apply_lora(*base, options);
  for (const auto& [name, layer] : layers) {
    if (!layer->adapter) continue;
    const Tensor& down = layer->adapter->down.weight;
    const Tensor& up = layer->adapter->up.weight;
    initialize(down, stored.take(stored_factor(family, name, 'A'), down.shape()));
    initialize(up, stored.take(stored_factor(family, name, 'B'), up.shape()));
  }
  stored.require_all_taken();
  merge_lora(*base);
  base->requires_grad_();
  return base;
}

void save_adapter(LanguageModel& model, const std::string& folder, const std::string& base,
                  const SaveOptions& saving) {
  Family family = family_of(config_of(model));
  if (family.wrapper && !model.source_config.empty() &&
      ConfigFile::parse(model.source_config, "source_config").has(kTakenFrom)) {
    family.prefix = family.wrapper->module_prefix;
  }
  std::vector<WeightToStore> weights;
  std::vector<std::string> targets;
  LoraOptions options;
  for (const auto& [name, layer] : linears_of(model)) {
    if (!layer->adapter) continue;
    options = layer->adapter->options;
    targets.push_back(family.stored_name(name));
    for (const char factor : {'A', 'B'}) {
      const Tensor weight = (factor == 'A' ? layer->adapter->down : layer->adapter->up).weight;
      weights.push_back({stored_factor(family, name, factor), weight.shape(),
                         [=] { return present_values(weight); }});
    }
  }
  if (targets.empty())
    fail("save_adapter: the model has no adapter; use apply_lora, or save_pretrained");

  ConfigFile config;
  config.set("peft_type", "LORA");
  config.set("task_type", "CAUSAL_LM");
  const size_t at = base.find('@');
  const bool has_revision = at != std::string::npos && is_model_name(base);
  config.set("base_model_name_or_path", has_revision ? base.substr(0, at) : base);
  if (has_revision) config.set("revision", base.substr(at + 1));
  config.set("r", options.rank);
  config.set("lora_alpha", options.alpha);
  config.set("lora_dropout", options.dropout);
  config.set("target_modules", targets);
  config.set("fan_in_fan_out", family.stores_linears_transposed);
  config.set("bias", "none");
  config.set("inference_mode", true);
  make_folders(folder);
  store_weights(folder + "/" + kAdapterWeightsFile, weights, saving.dtype);
  if (saving.tokenizer != nullptr) saving.tokenizer->save(folder);
  replace_file(folder + "/" + kAdapterConfigFile, config.dump());
}

}  // namespace lockstep
