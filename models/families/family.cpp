#include "models/families/family.hpp"

#include <cmath>
#include <map>

#include "models/decoders/decoder.hpp"
#include "models/families/common_keys.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

constexpr const char* kTied = "tie_word_embeddings";

/// Written only while the program is loaded.
std::map<std::string, Family>& families() {
  static std::map<std::string, Family> by_type;
  return by_type;
}

int64_t read_up_to(const ConfigFile& config, const std::string& key, int64_t most) {
  const int64_t size = config.integer(key);
  if (size < 1 || size > most) config.reject(key, fmt::format("must be from 1 to {}.", most));
  return size;
}

}  // namespace

RegisterFamily::RegisterFamily(const Family& family) { families()[family.type] = family; }

const std::map<std::string, Family>& all_families() { return families(); }

ConfigFile text_config_of(const ConfigFile& config) {
  for (const auto& [type, family] : families()) {
    if (!family.wrapper || family.wrapper->type != config.text("model_type")) continue;
    refuse_other_computations(config);
    ConfigFile text = config.section("text_config");
    text.set("model_type", type);
    text.set("architectures", std::vector{family.architecture});
    text.set(kTakenFrom, family.wrapper->type);
    text.set(kTied, config.flag(kTied, family.wrapper->ties_embeddings));
    return text;
  }
  return config;
}

bool is_model_type(const std::string& type) { return families().contains(type); }

const Family& family_of(const ConfigFile& config) {
  if (is_model_type(config.text("model_type"))) return families().at(config.text("model_type"));
  std::string known;
  for (const auto& [type, family] : families()) known += (known.empty() ? "" : ", ") + type;
  config.reject("model_type", fmt::format("Lockstep knows only these families: {}.", known));
}

std::shared_ptr<LanguageModel> make_model(const ConfigFile& config, double dropout) {
  ConfigFile complete = config;
  complete.track_reading();
  const Family& family = family_of(complete);
  refuse_other_computations(config);
  const ConfigFile defaults = ConfigFile::parse(family.defaults, family.type);
  complete.fill_from(defaults);
  try {
    auto model = family.make(complete, dropout);
    note_unknown_keys(complete, defaults);
    return model;
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    fail<InputError>("{}: {}.", config.source(), error.what());
  }
}

ConfigFile config_of(const LanguageModel& model) {
  const auto* decoder = dynamic_cast<const Decoder*>(&model);
  for (const auto& [name, family] : families()) {
    ConfigFile config = decoder != nullptr ? decoder->description() : ConfigFile();
    const bool is_its_family = decoder != nullptr
                                   ? config.text("model_type") == name
                                   : family.describe != nullptr && family.describe(model, config);
    if (!is_its_family) continue;
    config.set("model_type", name);
    config.set("architectures", std::vector{family.architecture});
    // Left out, they would be those of the family's own tokenizer.
    for (const char* key : {"bos_token_id", "eos_token_id"}) config.set(key, nullptr);
    return config;
  }
  fail("no Hugging Face family has this model's class and options; save a checkpoint instead");
}

ModelShape shape_of(const LanguageModel& model) {
  const ConfigFile config = config_of(model);
  const Family& family = family_of(config);
  ModelShape shape{.type = family.type, .tie_embeddings = config.flag(kTied, false)};
  for (const auto& [size, key] : family.size_keys) shape.*size = config.integer(key, 0);
  return shape;
}

std::shared_ptr<LanguageModel> model_from_shape(const ModelShape& shape, double dropout) {
  ConfigFile config("the model's shape");
  config.set("model_type", shape.type);
  config.set("pad_token_id", nullptr);
  for (const auto& [size, key] : family_of(config).size_keys) {
    if (shape.*size != 0) config.set(key, shape.*size);
  }
  if (shape.tie_embeddings) config.set(kTied, *shape.tie_embeddings);
  for (const auto fit : family_of(config).fit_new) fit(config);
  auto model = make_model(config, dropout);
  if (shape.kv_heads != 0 && shape.kv_heads != shape.heads && shape_of(*model).kv_heads == 0) {
    fail<InputError>("{} has no grouped queries. Leave kv_heads out.", shape.type);
  }
  ConfigFile described = config_of(*model);
  described.fill_from(config);
  model->source_config = described.dump();
  return model;
}

int64_t read_size(const ConfigFile& config, const std::string& key,
                  std::optional<int64_t> otherwise) {
  constexpr int64_t kMaxSize = 100'000'000;
  return !config.has(key) && otherwise ? *otherwise : read_up_to(config, key, kMaxSize);
}

double read_positive(const ConfigFile& config, const std::string& key,
                     std::optional<double> otherwise) {
  const double number = config.number(key, otherwise);
  if (!(number > 0) || !std::isfinite(number)) config.reject(key, "must be above 0.");
  return number;
}

double read_bound(const ConfigFile& config, const std::string& key) {
  if (!config.has(key)) return 0;
  if (!(config.number(key) > 0)) config.reject(key, "must be above 0, or null.");
  return config.number(key);
}

int64_t read_layer_count(const ConfigFile& config, const std::string& key) {
  constexpr int64_t kMaxLayers = 10'000;
  return read_up_to(config, key, kMaxLayers);
}

}  // namespace lockstep
