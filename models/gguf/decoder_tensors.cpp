// A decoder's parameters as llama.cpp's tensors.
#include <cmath>
#include <numeric>
#include <set>

#include "models/gguf/translation.hpp"
#include "runtime/fail.hpp"

namespace lockstep::gguf {
namespace {

using Order = std::vector<int64_t>;

Order run_of(int64_t first, int64_t count) {
  Order order(count);
  std::iota(order.begin(), order.end(), first);
  return order;
}

/// Appends the places of an array [outer, inner, width] that starts at `first`, as [inner, outer,
/// width].
void append_swapped(Order& order, int64_t first, int64_t outer, int64_t inner, int64_t width) {
  for (int64_t i = 0; i < inner; ++i) {
    for (int64_t o = 0; o < outer; ++o) {
      for (int64_t w = 0; w < width; ++w) order.push_back(first + (o * inner + i) * width + w);
    }
  }
}

class DecoderTensors {
 public:
  DecoderTensors(const Architecture& architecture, const DecoderOptions& options,
                 const std::vector<NamedTensor>& parameters)
      : architecture_(architecture), options_(options) {
    for (const NamedTensor& parameter : parameters) parameters_.insert(parameter.name);
  }

  std::vector<MappedTensor> map() && {
    add("token_embd", options_.embedding_name);
    for (size_t layer = 0; layer < options_.blocks.size(); ++layer) {
      to_ = fmt::format("blk.{}.", layer);
      from_ = fmt::format("layers.{}.", layer);
      map_block(options_.blocks[layer]);
    }
    to_ = from_ = "";
    add_norm("output_norm", options_.norm_name);
    add("output", options_.tie_embeddings && architecture_.has(Architecture::kNeedsHead)
                      ? options_.embedding_name
                      : options_.head_name);
    return std::move(tensors_);
  }

 private:
  /// The module's weight and bias, as far as it has them.
  void add(const std::string& name, const std::string& module, MappedTensor change = {}) {
    for (const char* part : {".weight", ".bias"}) {
      change.name = to_ + name + part;
      change.sources = {from_ + module + part};
      if (parameters_.contains(change.sources[0])) tensors_.push_back(change);
    }
  }

  void add_norm(const std::string& name, const std::string& module, float factor = 1) {
    const bool adds_one = options_.blocks[0].norm.type == layers::NormOptions::Type::rms_plus_one;
    add(name, module, {.offset = adds_one ? 1.0F : 0.0F, .factor = factor});
  }

  void map_block(const layers::BlockOptions& block) {
    using enum layers::BlockOptions::Wiring;
    const bool is_after = block.wiring == norm_after || block.wiring == norm_both ||
                          std::string_view(architecture_.name) == "qwen35";
    add_norm("attn_norm", "input_layernorm");
    block.delta_net ? map_delta_net(*block.delta_net) : map_attention(block.attention);
    add_norm(is_after ? "post_attention_norm" : "ffn_norm", "post_attention_layernorm");
    add_norm("ffn_norm", "pre_feedforward_layernorm");
    block.mixture ? map_mixture(*block.mixture) : map_feed_forward(block.feed_forward);
    add_norm("post_ffw_norm", "post_feedforward_layernorm");
  }

  /// Ours turn feature j with j + width / 2.
  Order rotary_order(int64_t heads, int64_t width) const {
    Order order;
    if (!architecture_.has(Architecture::kPairsNeighbours) || width % 2 != 0) return order;
    for (int64_t head = 0; head < heads; ++head)
      append_swapped(order, head * width, 2, width / 2, 1);
    return order;
  }

  /// Where llama.cpp has no key for the scores' scale, the queries make up the difference.
  float query_factor(const layers::SelfAttentionOptions& attention) const {
    if (!attention.scale || architecture_.has(Architecture::kMultipliers)) return 1;
    const int64_t assumed = std::ssize(options_.blocks) == architecture_.layers_of_27b
                                ? options_.width / attention.heads
                                : attention.head_width;
    return static_cast<float>(*attention.scale * std::sqrt(static_cast<double>(assumed)));
  }

  void map_attention(const layers::SelfAttentionOptions& attention) {
    using Options = layers::SelfAttentionOptions;
    const std::string in = attention.name + ".";
    const float factor = query_factor(attention);
    Order fused;
    if (attention.inputs == Options::Inputs::fused_by_head)
      append_swapped(fused, 0, attention.heads, 3, attention.head_width);
    add("attn_qkv", in + attention.fused_name, {.rows = fused});
    add("attn_q", in + "q_proj",
        {.rows = rotary_order(attention.heads, attention.head_width),
         .factor = attention.normed == Options::Normed::nothing ? factor : 1});
    add("attn_k", in + "k_proj", {.rows = rotary_order(attention.kv_heads, attention.head_width)});
    add("attn_v", in + "v_proj");
    add("attn_output", in + attention.output_name);
    add_norm("attn_q_norm", in + "q_norm", factor);
    add_norm("attn_k_norm", in + "k_norm");
  }

  /// Our value heads are grouped by their key head. llama.cpp's take turns among the key heads.
  void map_delta_net(const layers::DeltaNetOptions& delta) {
    const auto in_turns = [&](int64_t first, int64_t width) {
      Order order = run_of(0, first);
      append_swapped(order, first, delta.key_heads, delta.value_heads / delta.key_heads, width);
      return order;
    };
    const Order channels = in_turns(2 * delta.key_heads * delta.key_width, delta.value_width);
    const Order values = in_turns(0, delta.value_width);
    const Order heads = in_turns(0, 1);
    add("attn_qkv", "linear_attn.in_proj_qkv", {.rows = channels});
    add("attn_gate", "linear_attn.in_proj_z", {.rows = values});
    add("ssm_conv1d", "linear_attn.conv1d", {.rows = channels, .stays_fp32 = true});
    add("ssm_beta", "linear_attn.in_proj_b", {.rows = heads});
    add("ssm_alpha", "linear_attn.in_proj_a", {.rows = heads});
    add("ssm_norm", "linear_attn.norm");
    add("ssm_out", "linear_attn.out_proj", {.columns = values});
    tensors_.push_back(
        {.name = to_ + "ssm_dt.bias", .sources = {from_ + "linear_attn.dt_bias"}, .rows = heads});
    tensors_.push_back({.name = to_ + "ssm_a",
                        .sources = {from_ + "linear_attn.A_log"},
                        .rows = heads,
                        .factor = -1,
                        .takes_exponential = true});
  }

  void map_feed_forward(const layers::FeedForwardOptions& layer) {
    const std::string in = layer.name + ".";
    if (layer.gate == layers::FeedForwardOptions::Gate::fused &&
        !architecture_.has(Architecture::kFusedFeedForward)) {
      add("ffn_gate", in + layer.up_name, {.rows = run_of(0, layer.width)});
      add("ffn_up", in + layer.up_name, {.rows = run_of(layer.width, layer.width)});
    } else {
      add("ffn_gate", in + layer.gate_name);
      add("ffn_up", in + layer.up_name);
    }
    add("ffn_down", in + layer.down_name);
  }

  void map_mixture(const layers::MixtureOptions& mixture) {
    const layers::FeedForwardOptions& expert = mixture.expert;
    add("ffn_gate_inp", expert.name + ".gate", {.stays_fp32 = true});
    for (const auto& [name, module] : {std::pair{"gate", expert.gate_name},
                                       {"up", expert.up_name},
                                       {"down", expert.down_name}}) {
      MappedTensor stack{.name = fmt::format("{}ffn_{}_exps.weight", to_, name),
                         .is_stacked = true};
      for (int64_t index = 0; index < mixture.experts; ++index)
        stack.sources.push_back(
            fmt::format("{}{}.experts.{}.{}.weight", from_, expert.name, index, module));
      tensors_.push_back(std::move(stack));
    }
  }

  const Architecture& architecture_;
  const DecoderOptions& options_;
  std::set<std::string> parameters_;
  std::string to_;  // what the names of the present block start with
  std::string from_;
  std::vector<MappedTensor> tensors_;
};

}  // namespace

std::vector<MappedTensor> map_decoder(const Architecture& architecture,
                                      const DecoderOptions& options,
                                      const std::vector<NamedTensor>& parameters) {
  return DecoderTensors(architecture, options, parameters).map();
}

}  // namespace lockstep::gguf
