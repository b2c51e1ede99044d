#include <fmt/ranges.h>

#include <algorithm>

#include "lockstep/models/sampler.hpp"
#include "models/file_names.hpp"
#include "models/formats/model_folder.hpp"
#include "models/formats/token_tables.hpp"
#include "models/note.hpp"

namespace lockstep {
namespace {

/// Whether the key leaves the text of `transformers` as it is without it.
bool changes_no_text(const ConfigFile& config, const std::string& key) {
  const auto is_among = [&](std::initializer_list<std::string_view> keys) {
    return std::ranges::count(keys, key) > 0;
  };
  if (is_among({"num_beams", "num_beam_groups", "num_return_sequences", "typical_p",
                "length_penalty", "encoder_repetition_penalty"})) {
    return config.number(key) == 1;
  }
  if (is_among({"min_length", "min_new_tokens", "no_repeat_ngram_size", "diversity_penalty",
                "encoder_no_repeat_ngram_size", "epsilon_cutoff", "eta_cutoff"})) {
    return config.number(key) == 0;
  }
  return key.starts_with('_') || key.starts_with("output_") || key.starts_with("cache_") ||
         is_among({"bos_token_id", "eos_token_id", "pad_token_id", "transformers_version",
                   "use_cache", "max_length", "return_dict_in_generate", "trust_remote_code"});
}

std::vector<std::string> stop_strings_of(const ConfigFile& config) {
  constexpr const char* kKey = "stop_strings";
  try {
    return {config.text(kKey)};
  } catch (const InputError&) {
    return config.texts(kKey);  // none, or a list
  }
}

}  // namespace

SamplingOptions sampling_options_of(const LanguageModel& model) {
  constexpr int64_t kUsualTopK = 50;  // of transformers
  SamplingOptions options{.temperature = 0};
  if (model.source_config.empty()) return options;
  options.end_tokens = stop_tokens_of(model);
  ConfigFile config = ConfigFile::parse(
      ConfigFile::parse(model.source_config, "the model's config").section(kGeneration).dump(),
      kGenerationFile);
  config.track_reading();
  const bool samples = config.flag("do_sample", false);
  const double temperature = config.number("temperature", 1);
  if (samples) options.temperature = temperature;
  options.max_new_tokens = config.integer("max_new_tokens", options.max_new_tokens);
  options.top_k = std::max<int64_t>(config.integer("top_k", samples ? kUsualTopK : 0), 0);
  options.top_p = config.number("top_p", 1);
  options.min_p = config.number("min_p", 0);
  options.repetition_penalty = config.number("repetition_penalty", 1);
  options.stop_strings = stop_strings_of(config);
  std::vector<std::string> unread = config.unread_keys();
  std::erase_if(unread, [&](const std::string& key) { return changes_no_text(config, key); });
  if (!unread.empty()) {
    note(fmt::format("{} sets {}, which Lockstep does not apply.", kGenerationFile,
                     fmt::join(unread, ", ")));
  }
  return options;
}

}  // namespace lockstep
