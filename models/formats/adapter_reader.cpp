#include <algorithm>
#include <cmath>

#include "data/tokenizers/pattern.hpp"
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

/// Other variants are refused for their tensors.
void refuse_other_variants(const ConfigFile& config) {
  config.require("peft_type", {"LORA"});
  config.require("use_qalora", {false});
  // The others, such as PiSSA, change the base model too.
  config.require("init_lora_weights", {true, false, "gaussian", "eva", "orthogonal"});
  for (const char* key :
       {"layer_replication", "alora_invocation_tokens", "arrow_config", "use_bdlora"}) {
    if (config.has(key))
      config.reject(key, "Lockstep does not compute that. Merge the adapter with PEFT.");
  }
}

/// DoRA: each row keeps its direction, and gets a length of its own.
Init with_row_lengths(Init directions, std::vector<float> lengths, int64_t columns) {
  return Init([directions = std::move(directions), lengths = std::move(lengths), columns](
                  float* values, int64_t first, int64_t count, uint64_t key) {
    std::vector<float> row(columns);
    for (int64_t done = 0; done < count;) {
      const int64_t index = (first + done) / columns;
      directions.fill()(row.data(), index * columns, columns, key);
      double squares = 0;
      for (const float value : row) squares += static_cast<double>(value) * value;
      const auto factor = static_cast<float>(lengths[index] / std::sqrt(squares));
      for (int64_t i = (first + done) % columns; i < columns && done < count; ++i)
        values[done++] = row[i] * factor;
    }
  });
}

Init with_rows(Init table, std::vector<int64_t> indices, std::vector<float> rows, int64_t columns) {
  return Init([table = std::move(table), indices = std::move(indices), rows = std::move(rows),
               columns](float* values, int64_t first, int64_t count, uint64_t key) {
    table.fill()(values, first, count, key);
    for (int64_t row = 0; row < std::ssize(indices); ++row) {
      const int64_t start = indices[row] * columns - first;
      for (int64_t i = std::max<int64_t>(0, -start); i < std::min(columns, count - start); ++i)
        values[start + i] = rows[row * columns + i];
    }
  });
}

class AdapterReader {
 public:
  AdapterReader(const std::string& folder, const ConfigFile& config, double dropout)
      : config_(config),
        stored_(folder, {kAdapterWeightsFile}),
        dropout_(dropout),
        model_(read_whole_model(name_of_base(folder), dropout)),
        family_(family_of(config_of(*model_))) {
    const ConfigFile alphas = config_.section("alpha_pattern");
    for (const std::string& key : alphas.keys())
      alphas_.emplace_back(Pattern("(?:[^\\n]*\\.)?(?:" + key + ")\\n"), alphas.number(key));
  }

  std::shared_ptr<LanguageModel> read() && {
    use_plain_names();
    const bool stores_tied_tables = fit_token_tables();
    model_->requires_grad_(false);
    model_->parameters().front().requires_grad_(stores_tied_tables);
    std::map<std::string, Linear*> linears;
    for (const auto& [name, layer] : linears_of(*model_)) linears[name + ".weight"] = layer;
    for (const auto& [name, parameter] : model_->named_parameters()) {
      if (stored_.has(key_of(name))) {
        initialize(parameter,
                   stored_.take(key_of(name), parameter.shape(),
                                family_.stores_linears_transposed && linears.contains(name)));
        parameter.requires_grad_();
      }
      if (!name.ends_with(".weight") || parameter.dim() != 2) continue;
      take_factors(module_of(name), parameter, linears.contains(name) ? linears.at(name) : nullptr);
      take_embedding_factors(module_of(name), parameter);
      take_token_rows(module_of(name), parameter);
    }
    for (const auto& [name, layer] : linears) take_factor_bias(module_of(name), *layer);
    stored_.require_all_taken();
    if (!is_plain_) merge_lora(*model_);
    return model_;
  }

 private:
  std::string key_of(const std::string& parameter) const {
    return kPeftPrefix + family_.stored_name(parameter);
  }
  /// The start of the keys of the module that has this weight.
  std::string module_of(const std::string& weight) const {
    const std::string key = key_of(weight);
    return key.substr(0, key.rfind('.'));
  }

  void use_plain_names() {
    const std::string prefix = kPeftPrefix;
    if (family_.wrapper) {
      for (const char* start : {"model.language_model.", "language_model.model."})
        stored_.rename(prefix + start, prefix + family_.prefix);
    }
    stored_.rename(prefix + "lm_head.", prefix + family_.head + ".");
    for (const std::string& name : stored_.names()) {
      if (name.find(".original_module.") != std::string::npos)
        stored_.drop(name);  // unused beside its trained copy
      for (const std::string wrapping :
           {".token_adapter.base_layer.", ".base_layer.", ".modules_to_save."}) {
        const size_t at = name.find(wrapping);
        if (at == std::string::npos) continue;
        const std::string plain = name.substr(0, at + 1) + name.substr(at + wrapping.size());
        stored_.drop(plain);  // a grown table is stored under both
        stored_.rename(name, plain);
        break;
      }
    }
  }

  bool is_module_to_save(const std::string& module) const {
    return std::ranges::any_of(config_.texts("modules_to_save"),
                               [&](const std::string& end) { return module.ends_with(end); });
  }

  /// Grows the tables as the adapter's author did, and unties them if it changes them differently.
  /// Returns whether it has taken tied ones.
  bool fit_token_tables() {
    const TokenTables tables = token_tables_of(*model_);
    const std::string embedding = module_of(tables.embedding);
    const std::string head = module_of(family_.head + ".weight");
    for (const std::string& module : {embedding, head}) {
      const int64_t rows =
          stored_.has(module + ".weight") ? stored_.size(module + ".weight", 0) : 0;
      if (rows > model_->vocab()) model_ = with_vocabulary(*model_, rows, dropout_);
    }
    if (!tables.are_tied()) return false;

    const Tensor shared = model_->parameters().front();
    const bool is_kept_tied = config_.flag("ensure_weight_tying", false);
    Init values[] = {present_values(shared), present_values(shared)};
    bool is_stored = false;
    for (const int i : {0, 1}) {
      const std::string& module = i == 0 ? embedding : head;
      if (!stored_.has(module + ".weight")) continue;
      values[i] = stored_.take(module + ".weight", shared.shape());
      // PEFT trains a module to save as a copy, but loads any other weight into the base.
      if (!is_stored && (is_kept_tied || !is_module_to_save(module))) values[1 - i] = values[i];
      is_stored = true;
    }
    if (stored_.has(head + ".lora_A.weight") ||
        (stored_.has(embedding + ".lora_embedding_A") && !is_kept_tied) ||
        (is_stored && hash_of(values[0], shared.numel()) != hash_of(values[1], shared.numel()))) {
      model_ = with_own_head(*model_, dropout_);
    }
    const TokenTables now = token_tables_of(*model_);
    for (const auto& [name, parameter] : model_->named_parameters()) {
      if (name != now.embedding && name != now.head) continue;
      initialize(parameter, values[name == now.embedding ? 0 : 1]);
    }
    is_plain_ = now.are_tied();
    return is_stored;
  }

  /// The rank is that of the tensors, so `rank_pattern` need not be read.
  LoraOptions options_of(const std::string& module, int64_t rank) const {
    if (rank < 1) config_.reject("r", fmt::format("{} has a factor without rows.", module));
    LoraOptions options{.rank = rank, .alpha = config_.number("lora_alpha")};
    const std::string line = module.substr(std::string_view(kPeftPrefix).size()) + "\n";
    for (const auto& [pattern, alpha] : alphas_) {
      if (Pattern::Searcher(pattern).find(line, 0) != std::string_view(line)) continue;
      options.alpha = alpha;
      break;
    }
    if (config_.flag("use_rslora", false)) options.alpha *= std::sqrt(static_cast<double>(rank));
    return options;
  }

  std::vector<float> take_values(const std::string& key, const Shape& shape,
                                 bool is_transposed = false) {
    const Init values = stored_.take(key, shape, is_transposed);
    return values_of(values, shape.numel());
  }

  void merge(const Tensor& weight, const LoraOptions& options, std::vector<float> down,
             std::vector<float> up) {
    const auto scale = static_cast<float>(options.alpha / static_cast<double>(options.rank));
    initialize(weight, with_low_rank_change(present_values(weight), std::move(down), std::move(up),
                                            options.rank, weight.size(1), scale));
    is_plain_ = false;
  }

  void take_factors(const std::string& module, const Tensor& weight, Linear* layer) {
    const std::string down = module + ".lora_A.weight";
    const std::string up = module + ".lora_B.weight";
    if (!stored_.has(down)) return;
    const LoraOptions options = options_of(module, stored_.size(down, 0));
    const Shape down_shape{options.rank, weight.size(1)};
    const Shape up_shape{weight.size(0), options.rank};
    if (layer != nullptr && !config_.flag("use_dora", false)) {
      const Init factors[] = {stored_.take(down, down_shape), stored_.take(up, up_shape)};
      add_adapter(*layer, options);
      initialize(layer->adapter->down.weight, factors[0]);
      initialize(layer->adapter->up.weight, factors[1]);
      return;
    }
    std::vector<float> down_values = take_values(down, down_shape);
    merge(weight, options, std::move(down_values), take_values(up, up_shape));
    if (!config_.flag("use_dora", false)) return;
    std::string lengths = module + ".lora_magnitude_vector";
    if (stored_.has(lengths + ".weight")) lengths += ".weight";
    initialize(weight, with_row_lengths(present_values(weight),
                                        take_values(lengths, {weight.size(0)}), weight.size(1)));
  }

  void take_embedding_factors(const std::string& module, const Tensor& weight) {
    if (!stored_.has(module + ".lora_embedding_A")) return;
    const LoraOptions options = options_of(module, stored_.size(module + ".lora_embedding_A", 0));
    std::vector<float> by_token =
        take_values(module + ".lora_embedding_A", {weight.size(0), options.rank}, true);
    merge(weight, options,
          take_values(module + ".lora_embedding_B", {options.rank, weight.size(1)}, true),
          std::move(by_token));
  }

  void take_token_rows(const std::string& module, const Tensor& weight) {
    const std::string key = module + ".token_adapter.trainable_tokens_delta";
    if (!stored_.has(key)) return;
    const std::vector<int64_t> indices = config_.integers("trainable_token_indices");
    if (std::ranges::any_of(indices, [&](int64_t row) { return row < 0 || row >= weight.size(0); }))
      config_.reject("trainable_token_indices",
                     fmt::format("the model has {} tokens.", weight.size(0)));
    initialize(weight,
               with_rows(present_values(weight), indices,
                         take_values(key, {std::ssize(indices), weight.size(1)}), weight.size(1)));
    is_plain_ = false;
  }

  void take_factor_bias(const std::string& module, const Linear& layer) {
    if (!stored_.has(module + ".lora_B.bias") || !layer.bias.defined() || !layer.adapter) return;
    const int64_t size = layer.bias.numel();
    initialize(layer.bias,
               with_low_rank_change(present_values(layer.bias),
                                    take_values(module + ".lora_B.bias", {size}), {1}, 1, size,
                                    static_cast<float>(layer.adapter->scale())));
    is_plain_ = false;
  }

  const ConfigFile& config_;
  StoredWeights stored_;
  double dropout_;
  std::shared_ptr<LanguageModel> model_;
  const Family& family_;
  std::vector<std::pair<Pattern, double>> alphas_;
  bool is_plain_ = true;
};

}  // namespace

std::string name_of_base(const std::string& folder) {
  const ConfigFile config = ConfigFile::read(folder + "/" + kAdapterConfigFile);
  const std::string name = config.text("base_model_name_or_path");
  return config.has("revision") ? name + "@" + config.text("revision") : name;
}

std::shared_ptr<LanguageModel> read_adapter_folder(const std::string& folder, double dropout) {
  const ConfigFile config = ConfigFile::read(folder + "/" + kAdapterConfigFile);
  refuse_other_variants(config);
  auto model = AdapterReader(folder, config, dropout).read();
  if (const std::string file = folder + "/" + kGenerationFile; is_file(file)) {
    const std::vector<int64_t> stops = ConfigFile::read(file).integers("eos_token_id");
    add_stop_tokens(*model, {stops.begin(), stops.end()});
  }
  return model;
}

int64_t adapter_rank(LanguageModel& model) {
  int64_t rank = 0;
  for (const auto& [name, layer] : linears_of(model)) {
    if (layer->adapter) rank = std::max(rank, layer->adapter->options.rank);
  }
  return rank;
}

void set_adapter_dropout(LanguageModel& model, double dropout) {
  for (const auto& [name, layer] : linears_of(model)) {
    if (!layer->adapter) continue;
    LoraAdapter changed = *layer->adapter;
    changed.options.dropout = dropout;
    layer->adapter = std::make_shared<LoraAdapter>(changed);
  }
}

}  // namespace lockstep
