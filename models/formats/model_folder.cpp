#include "models/formats/model_folder.hpp"

#include <xxhash.h>

#include <algorithm>

#include "lockstep/data/tokenizer.hpp"
#include "lockstep/models/hub.hpp"
#include "models/file_names.hpp"
#include "models/formats/adapter_folder.hpp"
#include "models/formats/bitsandbytes.hpp"
#include "models/formats/classifier_head.hpp"
#include "models/formats/stored_weights.hpp"
#include "models/note.hpp"
#include "nn/lazy_parameter.hpp"
#include "nn/lora.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

std::map<std::string, Linear*> linears_by_weight(ModuleBase& model) {
  std::map<std::string, Linear*> layers;
  for (const auto& [name, layer] : linears_of(model)) layers[name + ".weight"] = layer;
  return layers;
}

/// A tied matrix may be stored under the embedding's name, the head's, or both.
Init take_tied(StoredWeights& stored, const std::string& name, const Shape& shape,
               const ConfigFile& config) {
  const std::string head_name = family_of(config).head + ".weight";
  if (!stored.has(head_name)) return stored.take(name, shape);
  Init head = stored.take(head_name, shape);
  if (stored.has(name) &&
      hash_of(stored.take(name, shape), shape.numel(), 0) != hash_of(head, shape.numel(), 0)) {
    config.reject("tie_word_embeddings",
                  fmt::format("the stored {} and {} differ. Set it to false.", head_name, name));
  }
  return head;
}

/// Leaves the text model's weights, under the names that it has alone.
void keep_text_weights(StoredWeights& stored, const Wrapper& wrapper, const std::string& folder) {
  stored.rename("language_model.", "");
  stored.rename("model.language_model.", "model.");
  int64_t others = 0;
  for (const std::string& start : wrapper.other_weights) others += stored.drop(start);
  if (others == 0) return;
  note(
      fmt::format("{}: only the text model is used. The {} tensors of the other parts are neither "
                  "trained nor exported.",
                  folder, others));
}

void write_configs(ConfigFile config, const std::string& folder, const SaveOptions& options) {
  if (config.has(kGeneration))
    replace_file(folder + "/" + kGenerationFile, config.section(kGeneration).dump());
  config.erase(kGeneration);
  config.erase(kBesideNf4);
  if (config.has(kTakenFrom)) {
    note(fmt::format(
        "{} holds the text model alone, as {}, without the other parts of the {} model.", folder,
        config.text("model_type"), config.text(kTakenFrom)));
    config.erase(kTakenFrom);
  }
  const char* type = options.dtype == DType::float32   ? "float32"
                     : options.dtype == DType::float16 ? "float16"
                                                       : "bfloat16";
  for (const char* key : {"dtype", "torch_dtype"}) config.set(key, type);
  if (const Tokenizer* tokenizer = options.tokenizer) {
    tokenizer->save(folder);
    // Without them, transformers would generate past the end of a text.
    for (const auto& [key, token] : {std::pair("bos_token_id", tokenizer->start_token()),
                                     std::pair("eos_token_id", tokenizer->end_token())}) {
      if (token && !config.has(key)) config.set(key, int64_t{*token});
    }
  }
  replace_file(folder + "/" + kConfigFile, config.dump());
}

}  // namespace

std::shared_ptr<LanguageModel> make_with_source(const ConfigFile& config, double dropout) {
  auto model = make_model(config, dropout);
  model->source_config = config.dump();
  return model;
}

ConfigFile source_of(const LanguageModel& model) {
  return model.source_config.empty() ? config_of(model)
                                     : ConfigFile::parse(model.source_config, "source_config");
}

std::shared_ptr<LanguageModel> read_whole_model(const std::string& name_or_folder, double dropout,
                                                ModelUse use) {
  const std::string folder = find_model(name_or_folder, ModelFiles::without_weights);
  // Another client may have cached a tokenizer alone.
  if (!is_file(folder + "/" + kConfigFile)) find_model(name_or_folder);
  if (!is_file(folder + "/" + kConfigFile)) {
    if (is_file(folder + "/manifest.json"))
      fail<InputError>(
          "{} is a checkpoint. Give its run folder, and choose the step with --step or model.step.",
          folder);
    fail<InputError>(
        "{} is no run folder and no Hugging Face model: it has neither run.json nor {}.", folder,
        kConfigFile);
  }
  ConfigFile whole = ConfigFile::read(folder + "/" + kConfigFile);
  const bool is_nf4 = take_quantization_config(whole);
  ConfigFile config = text_config_of(whole);
  if (const std::string file = folder + "/" + kGenerationFile; is_file(file))
    config.set_section(kGeneration, ConfigFile::read(file));
  const Family& family = family_of(config);
  auto model = make_with_source(config, dropout);
  if (use == ModelUse::classifier) {
    const std::vector<std::string> labels = labels_in(config);
    if (labels.empty())
      fail<InputError>("{} is no classifier. Train one with objective.type=classify.",
                       name_or_folder);
    add_classifier_head(*model, labels);
  }
  find_model(name_or_folder);  // only now, so that a model that is refused is not downloaded
  StoredWeights stored(folder, weight_files(folder));
  if (family.wrapper) keep_text_weights(stored, *family.wrapper, folder);
  stored.rename("lm_head.", family.head + ".");
  if (use == ModelUse::language_model && stored.has(kClassifierWeight)) {
    fail<InputError>(
        "{} is a classifier, which only `lockstep predict` and `eval` read. Use a plain causal "
        "language "
        "model.",
        name_or_folder);
  }
  const auto linears = linears_by_weight(*model);
  const std::vector<NamedTensor> parameters = model->named_parameters();
  const bool is_tied =
      std::ranges::count(parameters, family.head + ".weight", &NamedTensor::name) == 0;
  std::vector<std::string> plain_linears;
  for (const auto& [name, parameter] : parameters) {
    if (use == ModelUse::classifier && name == family.head + ".weight") continue;
    const std::string key = stored.has(name) ? name : family.stored_name(name);
    if (is_stored_quantized(stored, key)) {
      initialize(parameter, take_quantized(stored, key, parameter.shape()));
      continue;
    }
    if (linears.contains(name)) plain_linears.push_back(name);
    const bool is_embedding = parameter.is_same(parameters.front().tensor);
    const bool is_transposed = family.stores_linears_transposed && linears.contains(name);
    initialize(parameter, is_tied && is_embedding
                              ? take_tied(stored, key, parameter.shape(), config)
                              : stored.take(key, parameter.shape(), is_transposed));
  }
  stored.require_all_taken(family.constants);
  if (is_nf4) {
    config.set(kBesideNf4, plain_linears);
    model->source_config = config.dump();
  }
  return model;
}

std::shared_ptr<LanguageModel> load_pretrained(const std::string& model, double dropout) {
  const std::string folder = find_model(model, ModelFiles::without_weights);
  if (!is_file(folder + "/" + kAdapterConfigFile)) return read_whole_model(model, dropout);
  auto adapted = read_adapter_folder(folder, dropout);
  merge_lora(*adapted);
  adapted->requires_grad_();
  return adapted;
}

std::shared_ptr<LanguageModel> model_from_config(const std::string& file, double dropout) {
  ConfigFile config = ConfigFile::read(file);
  take_quantization_config(config);
  return make_with_source(text_config_of(config), dropout);
}

void save_pretrained(LanguageModel& model, const std::string& folder, const SaveOptions& options) {
  ConfigFile config = source_of(model);
  const Family& family = family_of(config);
  const ClassifierHead* classifier = classifier_head_of(model);
  if (classifier != nullptr) describe_classifier(*classifier, options.tokenizer, config);
  const auto linears = linears_by_weight(model);
  std::vector<WeightToStore> weights;
  for (const NamedTensor& named : model.named_parameters()) {
    if (named.name.find(".lora_") != std::string::npos) continue;
    if (classifier != nullptr && named.name == family.head + ".weight") continue;
    const Linear* layer = linears.contains(named.name) ? linears.at(named.name) : nullptr;
    weights.push_back(
        {named.name == kClassifierWeight ? named.name : family.stored_name(named.name),
         named.tensor.shape(),
         [=] { return layer != nullptr ? merged_weight(*layer) : present_values(named.tensor); },
         layer != nullptr && family.stores_linears_transposed});
  }
  make_folders(folder);
  store_weights(folder + "/" + kWeightsFile, weights, options.dtype);
  write_configs(config, folder, options);
}

std::string content_hash(const LanguageModel& model) {
  ConfigFile config = config_of(model);
  for (const std::string& key : config.keys()) {
    if (key.find("drop") != std::string::npos) config.set(key, nullptr);  // the run's choice
  }
  const std::string options = config.dump();
  uint64_t hash = XXH3_64bits(options.data(), options.size());
  for (const Tensor& parameter : model.parameters()) {
    hash = hash_of(present_values(parameter), parameter.numel(), hash);
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace lockstep
