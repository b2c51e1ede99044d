#include <algorithm>

#include "lockstep/models/hub.hpp"
#include "models/file_names.hpp"
#include "models/formats/adapter_folder.hpp"
#include "models/formats/model_folder.hpp"
#include "models/formats/stored_weights.hpp"
#include "models/formats/token_tables.hpp"
#include "nn/lazy_parameter.hpp"
#include "nn/lora.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

using Factors = AdapterContents::Factors;

/// Two low-rank changes are one of the two ranks together.
Factors stacked(const Factors& first, const Factors& second) {
  Factors both{.rank = first.rank + second.rank, .down = first.down};
  both.alpha = static_cast<double>(both.rank);
  both.down.insert(both.down.end(), second.down.begin(), second.down.end());
  for (int64_t row = 0; row < std::ssize(first.up) / first.rank; ++row) {
    for (const Factors* each : {&first, &second}) {
      const auto scale = static_cast<float>(each->alpha / static_cast<double>(each->rank));
      for (int64_t r = 0; r < each->rank; ++r)
        both.up.push_back(scale * each->up[row * each->rank + r]);
    }
  }
  return both;
}

WeightToStore factor_to_store(const std::string& name, const Shape& shape,
                              const std::vector<float>& values) {
  return {name, shape, [&values] {
            return Init([&values](float* into, int64_t first, int64_t count, uint64_t) {
              std::copy_n(values.begin() + first, count, into);
            });
          }};
}

std::string owner_of(const std::string& name) { return name.substr(0, name.rfind('.')); }
std::string last_part_of(const std::string& name) { return name.substr(name.rfind('.') + 1); }

class AdapterWriter {
 public:
  AdapterWriter(LanguageModel& model, const AdapterContents& contents)
      : model_(model),
        contents_(contents),
        family_(family_of(config_of(model))),
        linears_(linears_of(model)) {
    if (family_.wrapper && source_of(model).has(kTakenFrom))
      family_.prefix = family_.wrapper->module_prefix;
    add_factors();
    add_whole_modules();
  }

  std::vector<WeightToStore> weights;
  ConfigFile config;

 private:
  /// transformers fuses the experts' matrices, and PEFT then takes them only by their last names.
  std::set<std::string> names_of_adapted_experts() const {
    std::set<std::string> names;
    for (const auto& [name, factors] : contents_.layers) {
      if (name.find(".experts.") != std::string::npos) names.insert(last_part_of(name));
    }
    for (const auto& [name, layer] : linears_) {
      if (!names.contains(last_part_of(name)) || contents_.layers.contains(name)) continue;
      fail<InputError>(
          "PEFT adapts all experts or none, and {} has no adapter. Export the whole model.", name);
    }
    return names;
  }

  void add_factors() {
    const std::set<std::string> experts = names_of_adapted_experts();
    std::vector<std::string> targets(experts.begin(), experts.end());
    const Factors& usual = contents_.layers.begin()->second;
    ConfigFile ranks;
    ConfigFile alphas;
    for (const auto& [name, layer] : linears_) {
      if (!contents_.layers.contains(name)) continue;
      const Factors& factors = contents_.layers.at(name);
      const std::string stored = family_.stored_name(name);
      if (!experts.contains(last_part_of(name))) targets.push_back(stored);
      if (factors.rank != usual.rank) ranks.set(stored, factors.rank);
      if (factors.alpha != usual.alpha) alphas.set(stored, factors.alpha);
      const std::string key = kPeftPrefix + stored;
      weights.push_back(factor_to_store(key + ".lora_A.weight",
                                        {factors.rank, layer->weight.size(1)}, factors.down));
      weights.push_back(factor_to_store(key + ".lora_B.weight",
                                        {layer->weight.size(0), factors.rank}, factors.up));
    }
    config.set("r", usual.rank);
    config.set("lora_alpha", usual.alpha);
    config.set_section("rank_pattern", ranks);
    config.set_section("alpha_pattern", alphas);
    config.set("lora_dropout", contents_.dropout);
    config.set("target_modules", targets);
    config.set("fan_in_fan_out", family_.stores_linears_transposed);
  }

  void add_whole_modules() {
    std::set<std::string> modules;
    for (const std::string& name : contents_.whole) {
      if (name.find(".experts.") != std::string::npos || name.ends_with(".gate.weight") ||
          !(name.ends_with(".weight") || name.ends_with(".bias"))) {
        fail<InputError>("PEFT cannot hold {} in full. Export the whole model.", name);
      }
      modules.insert(owner_of(name));
    }
    const TokenTables tables = token_tables_of(model_);
    std::set<std::string> to_save;
    for (const auto& [name, parameter] : model_.named_parameters()) {
      const std::string owner = owner_of(name);
      const bool is_adapted = contents_.layers.contains(owner);
      if (is_adapted ? !contents_.whole.contains(name) : !modules.contains(owner)) continue;
      std::vector<std::string> keys{family_.stored_name(name)};
      // Tied tables are stored twice, since PEFT makes a copy of each.
      if (tables.are_tied() && name == tables.head) keys.push_back(family_.head + ".weight");
      const bool is_transposed = family_.stores_linears_transposed && parameter.dim() == 2 &&
                                 std::ranges::count(linears_, owner, &NamedLinear::name) > 0;
      for (std::string& key : keys) {
        if (key.starts_with(family_.head + ".")) key.replace(0, family_.head.size(), "lm_head");
        if (!is_adapted) to_save.insert(owner_of(key));
        weights.push_back(
            {kPeftPrefix + owner_of(key) + (is_adapted ? ".base_layer." : ".") + last_part_of(key),
             parameter.shape(), [values = parameter] { return present_values(values); },
             is_transposed});
      }
    }
    if (!to_save.empty())
      config.set("modules_to_save", std::vector(to_save.begin(), to_save.end()));
  }

  LanguageModel& model_;
  const AdapterContents& contents_;
  Family family_;
  std::vector<NamedLinear> linears_;
};

}  // namespace

AdapterContents::AdapterContents(LanguageModel& model) {
  for (const auto& [name, layer] : linears_of(model)) {
    if (!layer->adapter) continue;
    const LoraAdapter& adapter = *layer->adapter;
    layers[name] = {adapter.options.rank, adapter.options.alpha,
                    adapter.down.weight.to_vector<float>(), adapter.up.weight.to_vector<float>()};
    dropout = adapter.options.dropout;
  }
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (parameter.requires_grad() && name.find(".lora_") == std::string::npos) whole.insert(name);
  }
}

void AdapterContents::put_over(const AdapterContents& earlier) {
  // The model's own weights have the earlier factors in them.
  whole.insert(earlier.whole.begin(), earlier.whole.end());
  for (const auto& [name, factors] : earlier.layers) {
    if (!whole.contains(name + ".weight"))
      layers[name] = layers.contains(name) ? stacked(factors, layers.at(name)) : factors;
  }
}

void write_adapter_folder(LanguageModel& model, const AdapterContents& contents,
                          const std::string& folder, const std::string& base,
                          const SaveOptions& saving) {
  if (contents.layers.empty())
    fail("save_adapter: the model has no adapter; use apply_lora, or save_pretrained");
  AdapterWriter writer(model, contents);
  ConfigFile& config = writer.config;
  config.set("peft_type", "LORA");
  config.set("task_type", "CAUSAL_LM");
  const size_t at = base.find('@');
  const bool has_revision = at != std::string::npos && is_model_name(base);
  config.set("base_model_name_or_path", has_revision ? base.substr(0, at) : base);
  if (has_revision) config.set("revision", base.substr(at + 1));
  config.set("bias", "none");
  config.set("inference_mode", true);
  make_folders(folder);
  store_weights(folder + "/" + kAdapterWeightsFile, writer.weights, saving.dtype);
  if (saving.tokenizer != nullptr) saving.tokenizer->save(folder);
  if (const ConfigFile source = source_of(model); source.has(kGeneration))
    replace_file(folder + "/" + kGenerationFile, source.section(kGeneration).dump());
  replace_file(folder + "/" + kAdapterConfigFile, config.dump());
}

void save_adapter(LanguageModel& model, const std::string& folder, const std::string& base,
                  const SaveOptions& saving) {
  write_adapter_folder(model, AdapterContents(model), folder, base, saving);
}

}  // namespace lockstep
