#include "models/families/common_keys.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "models/note.hpp"
#include "nn/name_pattern.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

/// They concern storage, generation, first values or other heads, or the run replaces them.
constexpr const char* kWithoutEffect[] = {"_*",
                                          "*_token_id",
                                          "*drop*",
                                          "*dtype",
                                          "*_version",
                                          "*_config",
                                          "architectures",
                                          "auto_map",
                                          "cache_implementation",
                                          "do_sample",
                                          "id2label",
                                          "init*",
                                          "is_causal",
                                          "is_llama_config",
                                          "label2id",
                                          "lockstep_*",
                                          "mamba_*",
                                          "max_length",
                                          "mtp_*",
                                          "n_ctx",
                                          "pretraining_tp",
                                          "problem_type",
                                          "reorder_and_upcast_attn",
                                          "return_dict",
                                          "summary_*",
                                          "task_specific_params",
                                          "unsloth_*",
                                          "use_cache"};

}  // namespace

void refuse_other_computations(const ConfigFile& config) {
  if (config.has("quantization_config")) {
    config.reject("quantization_config",
                  "of quantized weights, only those of bitsandbytes are read. Use the original "
                  "model, with model.quantize.");
  }
  config.require("is_causal", {true});
  config.require("use_bidirectional_attention", {false});
  if (!config.section("per_layer_config").keys().empty()) {
    config.reject("per_layer_config",
                  "Lockstep takes no options for single layers. Use another model.");
  }
}

void note_unknown_keys(const ConfigFile& config, const ConfigFile& family_defaults) {
  std::vector<std::string> unknown = config.unread_keys();
  if (std::ranges::count(unknown, "auto_map") > 0) {
    note(fmt::format(
        "{}: the code that auto_map names is not run. The model is computed as the family {}.",
        config.source(), config.text("model_type")));
  }
  std::erase_if(unknown, [&](const std::string& key) {
    return family_defaults.has(key) || family_defaults.is_null(key) ||
           std::ranges::any_of(kWithoutEffect,
                               [&](const char* pattern) { return matches_pattern(pattern, key); });
  });
  if (unknown.empty()) return;
  constexpr size_t kMaxShown = 20;
  unknown.resize(std::min(unknown.size(), kMaxShown));
  note(fmt::format("{}: these keys have no effect in the family {}: {:.60}.", config.source(),
                   config.text("model_type"), fmt::join(unknown, ", ")));
}

}  // namespace lockstep
