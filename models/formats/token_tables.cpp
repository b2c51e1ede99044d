#include "models/formats/token_tables.hpp"

#include <algorithm>

#include "models/formats/model_folder.hpp"
#include "nn/lazy_parameter.hpp"
#include "nn/lora.hpp"

namespace lockstep {
namespace {

constexpr const char* kStopKey = "eos_token_id";

Tensor parameter_named(const LanguageModel& model, const std::string& name) {
  const std::vector<NamedTensor> all = model.named_parameters();
  return std::ranges::find(all, name, &NamedTensor::name)->tensor;
}

/// The table stays without memory if it has none yet.
void for_each_row(const Tensor& table, const std::function<void(std::span<const float>)>& visit) {
  constexpr int64_t kRowsAtOnce = 256;
  const Init values = present_values(table);
  const int64_t width = table.size(1);
  std::vector<float> block(kRowsAtOnce * width);
  for (int64_t first = 0; first < table.size(0); first += kRowsAtOnce) {
    const int64_t rows = std::min(kRowsAtOnce, table.size(0) - first);
    values.fill()(block.data(), first * width, rows * width, 0);
    for (int64_t row = 0; row < rows; ++row) visit(std::span(block).subspan(row * width, width));
  }
}

Init with_mean_rows(const Tensor& table) {
  std::vector<double> sums(table.size(1));
  for_each_row(table, [&](std::span<const float> row) {
    std::ranges::transform(sums, row, sums.begin(), std::plus());
  });
  return Init([known = present_values(table), size = table.numel(), rows = table.size(0), sums](
                  float* values, int64_t first, int64_t count, uint64_t key) {
    const int64_t old = std::clamp<int64_t>(size - first, 0, count);
    if (old > 0) known.fill()(values, first, old, key);
    for (int64_t i = old; i < count; ++i)
      values[i] = static_cast<float>(sums[(first + i) % sums.size()] / static_cast<double>(rows));
  });
}

std::shared_ptr<LanguageModel> rebuilt(const LanguageModel& model, const ConfigFile& config,
                                       double dropout) {
  std::map<std::string, Tensor> before;
  for (const auto& [name, parameter] : model.named_parameters()) before[name] = parameter;
  auto copy = make_with_source(config, dropout);
  before.emplace(token_tables_of(*copy).head, before.at(token_tables_of(model).head));
  for (const auto& [name, parameter] : copy->named_parameters()) {
    const Tensor& old = before.at(name);
    initialize(parameter,
               old.shape() == parameter.shape() ? present_values(old) : with_mean_rows(old));
  }
  return copy;
}

}  // namespace

TokenTables token_tables_of(const LanguageModel& model) {
  const std::vector<NamedTensor> all = model.named_parameters();
  const std::string head = family_of(config_of(model)).head + ".weight";
  const bool has_head = std::ranges::count(all, head, &NamedTensor::name) > 0;
  return {all.front().name, has_head ? head : all.front().name};
}

std::shared_ptr<LanguageModel> with_vocabulary(const LanguageModel& model, int64_t vocab,
                                               double dropout) {
  ConfigFile config = source_of(model);
  config.set("vocab_size", vocab);
  return rebuilt(model, config, dropout);
}

std::shared_ptr<LanguageModel> frozen_copy(LanguageModel& model) {
  auto copy = rebuilt(model, source_of(model), 0);
  const std::vector<NamedLinear> originals = linears_of(model);
  const std::vector<NamedLinear> copies = linears_of(*copy);
  for (size_t i = 0; i < originals.size(); ++i) {
    const auto& adapter = originals[i].layer->adapter;
    if (!adapter) continue;
    Linear& layer = *copies.at(i).layer;
    add_adapter(layer, adapter->options);
    initialize(layer.adapter->down.weight, present_values(adapter->down.weight));
    initialize(layer.adapter->up.weight, present_values(adapter->up.weight));
  }
  copy->requires_grad_(false);
  copy->eval();
  return copy;
}

std::shared_ptr<LanguageModel> with_own_head(const LanguageModel& model, double dropout) {
  ConfigFile config = source_of(model);
  config.set("tie_word_embeddings", false);
  return rebuilt(model, config, dropout);
}

bool is_untrained(const LanguageModel& model, Token token) {
  constexpr double kNear = 0.1;  // of the row's own length
  constexpr int kSeveral = 3;
  if (token >= model.vocab()) return true;
  const Tensor head = parameter_named(model, token_tables_of(model).head);
  std::vector<float> own(head.size(1));
  present_values(head).fill()(own.data(), token * head.size(1), head.size(1), 0);
  double bound = 0;
  for (const float value : own) bound += kNear * kNear * value * value;
  int alike = -1;
  for_each_row(head, [&](std::span<const float> row) {
    double distance = 0;
    for (size_t i = 0; i < own.size() && distance <= bound; ++i)
      distance += (row[i] - own[i]) * (row[i] - own[i]);
    alike += distance <= bound ? 1 : 0;
  });
  return alike >= kSeveral;
}

std::vector<Token> stop_tokens_of(const LanguageModel& model) {
  const ConfigFile config = source_of(model);
  const ConfigFile generation = config.section(kGeneration);
  const std::vector<int64_t> ids =
      (generation.has(kStopKey) ? generation : config).integers(kStopKey);
  return {ids.begin(), ids.end()};
}

void add_stop_tokens(LanguageModel& model, const std::vector<Token>& tokens) {
  const std::vector<Token> known = stop_tokens_of(model);
  std::vector<int64_t> all(known.begin(), known.end());
  for (const Token token : tokens) {
    if (std::ranges::count(all, token) == 0) all.push_back(token);
  }
  if (all.size() == known.size()) return;
  ConfigFile config = source_of(model);
  ConfigFile generation = config.section(kGeneration);
  generation.set(kStopKey, all);
  // transformers would make such a file anew from config.json.
  generation.erase("_from_model_config");
  for (const char* key : {"bos_token_id", "pad_token_id"}) {
    if (!config.has(kGeneration) && config.has(key)) generation.set(key, config.integer(key));
  }
  config.set_section(kGeneration, generation);
  model.source_config = config.dump();
}

}  // namespace lockstep
