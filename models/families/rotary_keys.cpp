#include "models/families/rotary_keys.hpp"

#include <algorithm>
#include <cmath>

#include "data/text/names.hpp"
#include "models/families/family.hpp"
#include "models/note.hpp"
#include "runtime/fail.hpp"
#include "runtime/portable_math.hpp"

namespace lockstep {
namespace {

using layers::RotaryOptions;
using RotaryType = RotaryOptions::Scaling;
constexpr const char* kLongest = "max_position_embeddings";
constexpr const char* kOriginal = "original_max_position_embeddings";
constexpr const char* kShare = "partial_rotary_factor";

RotaryType read_scaling_type(const ConfigFile& rope, bool yarn_is_longrope) {
  const std::string key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(key, "default");
  if (type == "longrope" || (yarn_is_longrope && (type == "yarn" || type == "su")))
    return RotaryType::longrope;
  rope.require(key, {"default", "linear", "dynamic", "llama3", "yarn", "longrope"});
  if (type == "linear") return RotaryType::linear;
  if (type == "dynamic") return RotaryType::dynamic;
  if (type == "llama3") return RotaryType::llama3;
  return type == "yarn" ? RotaryType::yarn : RotaryType::none;
}

int64_t read_turning_width(const ConfigFile& config, const ConfigFile& rope, int64_t head_width,
                           const std::string& share_key) {
  if (share_key.empty()) {
    rope.require(kShare, {1.0});
    config.require(kShare, {1.0});
  }
  const double outer = share_key.empty() ? 1 : config.number(share_key, 1);
  const double share = std::clamp(rope.number(kShare, outer), 0.0, 2.0);
  const auto width = static_cast<int64_t>(static_cast<double>(head_width) * share);
  if (width < 2 || width > head_width || width % 2 != 0) {
    fail(
        "rotations would turn {} of a head's {} features, but they turn pairs; make that even, "
        "from 2 to all",
        width, head_width);
  }
  return width;
}

std::vector<double> read_pair_factors(const ConfigFile& rope, const char* key, int64_t pairs) {
  std::vector<double> factors = rope.numbers(key);
  if (std::ssize(factors) != pairs || std::ranges::min(factors) <= 0) {
    rope.reject(key,
                fmt::format("must hold {} numbers above 0, one for each pair that turns.", pairs));
  }
  return factors;
}

void read_yarn(const ConfigFile& rope, RotaryOptions& rotary) {
  rotary.few_turns = read_positive(rope, "beta_slow", 1);
  rotary.many_turns = read_positive(rope, "beta_fast", 32);
  rotary.rounds_ramp = rope.flag("truncate", true);
  if (rotary.base == 1) rope.reject("rope_theta", "yarn needs another base than 1.");
  const auto magnitude = [&](double weight) {
    return 1 + 0.1 * weight * portable::log(std::max(rotary.factor, 1.0));
  };
  const double above = rope.number("mscale", 0);
  const double below = rope.number("mscale_all_dim", 0);
  const bool is_ratio = above != 0 && below != 0;
  rotary.magnitude = read_positive(rope, "attention_factor",
                                   is_ratio ? magnitude(above) / magnitude(below) : magnitude(1));
}

void read_longrope(const ConfigFile& rope, RotaryOptions& rotary) {
  rotary.short_factors = read_pair_factors(rope, "short_factor", rotary.width / 2);
  rotary.long_factors = read_pair_factors(rope, "long_factor", rotary.width / 2);
  const double growth = portable::log(std::max(rotary.factor, 1.0)) /
                        portable::log(static_cast<double>(rotary.original_context));
  rotary.magnitude = read_positive(rope, "attention_factor", std::sqrt(1 + growth));
}

void note_unknown_rotary_keys(const ConfigFile& rope) {
  for (const std::string& key : rope.keys()) {
    // Those of mrope place images, and text has the same position on each of its axes.
    if (!rope.has(key) || key.starts_with("mrope_") ||
        is_among(key, {"rope_type", "type", "rope_theta", "factor", kShare, kOriginal,
                       "attention_factor", "beta_fast", "beta_slow", "truncate", "mscale",
                       "mscale_all_dim", "short_factor", "long_factor", "low_freq_factor",
                       "high_freq_factor"})) {
      continue;
    }
    note(fmt::format("{}: the key {:.60} has no effect.", rope.source(), key));
  }
}

RotaryOptions read_rotary_section(const ConfigFile& config, const ConfigFile& rope,
                                  int64_t head_width, double base,
                                  const RotaryConventions& conventions) {
  config.require("rope_interleaved", {false});
  note_unknown_rotary_keys(rope);
  RotaryOptions rotary{.width = read_turning_width(config, rope, head_width, conventions.share_key),
                       .base = read_positive(rope, "rope_theta", base),
                       .scaling = read_scaling_type(rope, conventions.yarn_is_longrope)};
  if (rotary.base < 1) rope.reject("rope_theta", "must be at least 1.");
  const int64_t longest = read_size(config, kLongest);
  const int64_t original = read_size(config, kOriginal, read_size(rope, kOriginal, longest));
  if (rotary.scaling == RotaryType::none) return rotary;
  const bool may_lack_factor =
      rotary.scaling == RotaryType::yarn || rotary.scaling == RotaryType::longrope;
  const double stretch = static_cast<double>(longest) / static_cast<double>(original);
  rotary.factor =
      read_positive(rope, "factor", may_lack_factor ? std::optional(stretch) : std::nullopt);
  if (rotary.scaling == RotaryType::linear) return rotary;
  rotary.original_context = rotary.scaling == RotaryType::dynamic ? longest : original;
  if (rotary.scaling == RotaryType::yarn) read_yarn(rope, rotary);
  if (rotary.scaling == RotaryType::longrope) read_longrope(rope, rotary);
  if (rotary.scaling == RotaryType::llama3) {
    rotary.few_turns = rope.number("low_freq_factor");
    rotary.many_turns = rope.number("high_freq_factor");
    if (rotary.many_turns <= rotary.few_turns)
      rope.reject("high_freq_factor", "must be above low_freq_factor.");
  }
  return rotary;
}

bool has_layer_sections(const ConfigFile& rope) {
  return rope.has("full_attention") || rope.has("sliding_attention");
}

}  // namespace

RotaryOptions read_rotary(const ConfigFile& config, int64_t head_width,
                          const RotaryConventions& conventions) {
  const ConfigFile older = config.section("rope_scaling");
  const ConfigFile newer = config.section("rope_parameters");
  const ConfigFile& rope = older.keys().empty() ? newer : older;
  if (has_layer_sections(rope))
    rope.reject("full_attention", "all layers of this family rotate alike.");
  return read_rotary_section(config, rope, head_width,
                             read_positive(config, conventions.base_key, 10000), conventions);
}

RotaryOptions read_layer_rotary(const ConfigFile& config, int64_t head_width, bool slides,
                                double sliding_base) {
  const ConfigFile all = config.section("rope_parameters");
  if (!all.keys().empty() && !has_layer_sections(all)) {
    config.reject("rope_parameters", "needs the sections full_attention and sliding_attention.");
  }
  if (slides)
    return read_rotary_section(config, all.section("sliding_attention"), head_width, sliding_base,
                               {});
  ConfigFile rope = config.section("rope_scaling");
  if (!rope.has("rope_type") && rope.has("type")) rope.set("rope_type", rope.text("type"));
  rope.fill_from(all.section("full_attention"));
  return read_rotary_section(config, rope, head_width, read_positive(config, "rope_theta"), {});
}

int64_t read_context(const ConfigFile& config, const RotaryOptions& rotary) {
  constexpr double kFarthest = 1e9;
  const int64_t longest = read_size(config, kLongest);
  if (rotary.scaling != RotaryType::yarn && rotary.scaling != RotaryType::dynamic) return longest;
  const double stretched = static_cast<double>(rotary.original_context) * rotary.factor;
  return std::max(longest, static_cast<int64_t>(std::min(stretched, kFarthest)));
}

}  // namespace lockstep
