// A decoder's options as llama.cpp's keys.
#include <algorithm>

#include "models/gguf/translation.hpp"
#include "models/note.hpp"
#include "runtime/fail.hpp"
#include "runtime/portable_math.hpp"

namespace lockstep::gguf {
namespace {

class DecoderKeys {
 public:
  DecoderKeys(const Architecture& architecture, const DecoderOptions& options, Translation& result)
      : architecture_(architecture),
        options_(options),
        block_(options.blocks.front()),
        attention_(block_.attention),
        rotary_(main_rotary(options)),
        result_(result) {}

  void write() {
    describe_sizes();
    describe_context();
    describe_rotations();
    describe_scales();
    if (block_.mixture) {
      count("expert_count", block_.mixture->experts);
      count("expert_used_count", block_.mixture->chosen);
      count("expert_feed_forward_length", block_.mixture->expert.width);
    }
    if (result_.architecture == "qwen35") describe_delta_rule();
  }

 private:
  using Scaling = layers::RotaryOptions::Scaling;

  std::string key(const char* name) const { return result_.architecture + "." + name; }
  void count(const char* name, int64_t value) { result_.keys.count(key(name), value); }
  void number(const char* name, double value) { result_.keys.number(key(name), value); }

  void describe_sizes() {
    using Norm = layers::NormOptions::Type;
    count("block_count", std::ssize(options_.blocks));
    count("embedding_length", options_.width);
    count("feed_forward_length", block_.feed_forward.width);
    count("vocab_size", options_.vocab);
    count("attention.head_count", attention_.heads);
    count("attention.head_count_kv", attention_.kv_heads);
    count("attention.key_length", attention_.head_width);
    count("attention.value_length", attention_.head_width);
    const bool is_rms = block_.norm.type == Norm::rms || block_.norm.type == Norm::rms_plus_one;
    number(is_rms ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon",
           block_.norm.eps);
    if (block_.norm.type == Norm::layer)
      result_.keys.flag(key("use_parallel_residual"),
                        block_.wiring == layers::BlockOptions::Wiring::parallel);
  }

  /// Where llama.cpp lacks something that only long texts meet, the file states a shorter context.
  void describe_context() {
    int64_t context = options_.context;
    const auto shorten = [&](int64_t most, const char* lack) {
      if (most >= context) return;
      context = most;
      note(
          fmt::format("llama.cpp has no {} for this model, so the file's context is {} tokens, "
                      "within which that changes nothing.",
                      lack, most));
    };
    int64_t window = 0;
    for (const layers::BlockOptions& block : options_.blocks)
      window = std::max(window, block.attention.window);
    const bool is_kept = keeps_windows(architecture_, options_);
    if (window > 0 && !is_kept) shorten(window, "such sliding window");
    if (rotary_.scaling == Scaling::dynamic)
      shorten(rotary_.original_context, "dynamic rotary scaling");
    count("context_length", context);
    if (architecture_.window_period == 0) return;
    // Gemma 2 has a window in any case, and the others have none if it is 0.
    count("attention.sliding_window", is_kept                                           ? window
                                      : architecture_.has(Architecture::kScalesSliding) ? context
                                                                                        : 0);
    if (is_kept && architecture_.has(Architecture::kSlidingBase))
      number("rope.freq_base_swa", attention_.rotary.base);
  }

  void add_divisors(const char* name, const std::vector<double>& divisors) {
    result_.tensors.push_back({.name = name, .values = {divisors.begin(), divisors.end()}});
  }

  std::vector<double> llama3_divisors() const {
    layers::RotaryOptions plain = rotary_;
    plain.scaling = Scaling::none;
    const auto speeds_of = [](const layers::RotaryOptions& options) {
      return layers::Rotations(options)
          .frequencies({.indices = zeros({1}, DType::int64, Device::cpu)}, 1)
          .to_vector<double>();
    };
    std::vector<double> divisors = speeds_of(plain);
    std::ranges::transform(divisors, speeds_of(rotary_), divisors.begin(), std::divides());
    return divisors;
  }

  void describe_rotations() {
    count("rope.dimension_count", rotary_.width > 0 ? rotary_.width : attention_.head_width);
    number("rope.freq_base", rotary_.base);
    // Granite reads this key as whether there are rotations at all.
    if (architecture_.has(Architecture::kMultipliers))
      result_.keys.flag(key("rope.scaling.finetuned"), rotary_.width > 0);
    if (rotary_.scaling == Scaling::linear || rotary_.scaling == Scaling::yarn) {
      result_.keys.text(key("rope.scaling.type"),
                        rotary_.scaling == Scaling::yarn ? "yarn" : "linear");
      number("rope.scaling.factor", rotary_.factor);
    }
    if (rotary_.scaling == Scaling::llama3) add_divisors("rope_freqs.weight", llama3_divisors());
    if (rotary_.scaling == Scaling::longrope) {
      add_divisors("rope_factors_long.weight", rotary_.long_factors);
      add_divisors("rope_factors_short.weight", rotary_.short_factors);
    }
    if (rotary_.scaling != Scaling::yarn && rotary_.scaling != Scaling::longrope) return;
    count("rope.scaling.original_context_length", rotary_.original_context);
    // llama.cpp applies yarn's usual magnitude by itself.
    const double applied =
        rotary_.scaling == Scaling::yarn ? 1 + 0.1 * portable::log(rotary_.factor) : 1;
    number("rope.scaling.attn_factor", rotary_.magnitude / applied);
  }

  void describe_scales() {
    if (attention_.clip > 0) number("attention.clamp_kqv", attention_.clip);
    if (attention_.softcap > 0) number("attn_logit_softcapping", attention_.softcap);
    if (options_.logit_softcap > 0) number("final_logit_softcapping", options_.logit_softcap);
    if (!architecture_.has(Architecture::kMultipliers)) return;
    number("attention.scale", attention_.scale.value_or(0));
    number("embedding_scale", options_.embedding_scale);
    number("residual_scale", block_.branch_scale);
    number("logit_scale", 1 / options_.logit_scale);
  }

  void describe_delta_rule() {
    // The keys are needed even by a model whose layers all attend.
    const layers::DeltaNetOptions delta =
        block_.delta_net.value_or(layers::DeltaNetOptions{1, 1, 1, 1, 1});
    count("ssm.conv_kernel", delta.taps);
    count("ssm.state_size", delta.key_width);
    count("ssm.group_count", delta.key_heads);
    count("ssm.time_step_rank", delta.value_heads);
    count("ssm.inner_size", delta.value_heads * delta.value_width);
    count("full_attention_interval", attention_period(options_));
    // The pairs take turns among time, height and width, which are all one in text.
    const auto pairs = static_cast<int32_t>(rotary_.width / 2);
    result_.keys.integers(key("rope.dimension_sections"),
                          {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
  }

  const Architecture& architecture_;
  const DecoderOptions& options_;
  const layers::BlockOptions& block_;
  const layers::SelfAttentionOptions& attention_;
  const layers::RotaryOptions& rotary_;
  Translation& result_;
};

}  // namespace

void describe_decoder(const Architecture& architecture, const DecoderOptions& options,
                      Translation& translation) {
  DecoderKeys(architecture, options, translation).write();
}

}  // namespace lockstep::gguf
