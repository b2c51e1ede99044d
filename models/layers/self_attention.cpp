#include "models/layers/self_attention.hpp"

#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/rotary.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "models/layers/causal_attention.hpp"
#include "models/layers/projection.hpp"

namespace lockstep::layers {
namespace {

using Inputs = SelfAttentionOptions::Inputs;
using Normed = SelfAttentionOptions::Normed;

/// [batch, time, heads, width]
Tensor by_head(const Tensor& x, int64_t width) {
  return x.dim() == 4 ? x : x.view({x.size(0), x.size(1), x.size(2) / width, width});
}

}  // namespace

SelfAttention::SelfAttention(int64_t width, const SelfAttentionOptions& options,
                             const NormOptions& norm, int64_t layer)
    : options_(options), layer_(layer) {
  const int64_t queries = options.heads * options.head_width;
  const int64_t keys = options.kv_heads * options.head_width;
  const auto add_input = [&](const std::string& name, int64_t outputs) {
    inputs_.push_back(&register_module(name, projection(width, outputs, options.input_bias)));
  };
  if (options.inputs == Inputs::separate) {
    add_input("q_proj", options.is_gated ? 2 * queries : queries);
    add_input("k_proj", keys);
    add_input("v_proj", keys);
  } else {
    add_input(options.fused_name, queries + 2 * keys);
  }
  output_ = &register_module(options.output_name, projection(queries, width, options.output_bias));
  if (options.normed == Normed::nothing) return;
  const bool is_whole = options.normed == Normed::all_heads;
  query_norm_ = &register_module<Norm>("q_norm", is_whole ? queries : options.head_width, norm);
  key_norm_ = &register_module<Norm>("k_norm", is_whole ? keys : options.head_width, norm);
}

// The order of calls is that of the sums in backward.
Tensor SelfAttention::forward(const Tensor& x, const Tensor& residual, const Positions& positions,
                              const Tensor& frequencies) {
  const std::vector<Tensor> parts = fused_parts(x);
  const auto input = [&](int part) { return parts.empty() ? (*inputs_[part])(x) : parts[part]; };
  Tensor query = input(0);
  Tensor gate;
  if (options_.is_gated) {
    const std::vector<Tensor> halves = chunk(by_head(query, 2 * options_.head_width), 2, -1);
    query = halves[0];
    gate = halves[1];
  }
  query = rotated(heads_of(std::move(query), query_norm_), positions, frequencies);
  const Tensor key = rotated(heads_of(input(1), key_norm_), positions, frequencies);
  const Tensor value = heads_of(input(2), nullptr);
  Tensor mixed = attend(query, key, value, positions, layer_,
                        {.dropout_p = is_training() ? options_.dropout : 0,
                         .scale = options_.scale,
                         .window = options_.window,
                         .softcap = options_.softcap});
  if (gate.defined()) mixed = mixed * sigmoid(gate).flatten(2);
  return (*output_)(mixed, residual);
}

std::vector<Tensor> SelfAttention::fused_parts(const Tensor& x) {
  if (options_.inputs == Inputs::separate) return {};
  const Tensor all = (*inputs_[0])(x);
  const int64_t width = options_.head_width;
  if (options_.inputs == Inputs::fused_by_head) return chunk(by_head(all, 3 * width), 3, -1);
  return split(by_head(all, width), {options_.heads, options_.kv_heads, options_.kv_heads}, 2);
}

Tensor SelfAttention::heads_of(Tensor x, Norm* norm) const {
  if (norm != nullptr) {
    x = (*norm)(options_.normed == Normed::each_head ? by_head(x, options_.head_width)
                                                     : x.flatten(2));
  }
  if (options_.clip > 0) x = clamp(x, -options_.clip, options_.clip);
  return by_head(x, options_.head_width).transpose(1, 2);
}

Tensor SelfAttention::rotated(const Tensor& x, const Positions& positions,
                              const Tensor& frequencies) const {
  if (!frequencies.defined()) return x;
  return rotary_embedding(x, frequencies, positions.indices,
                          {.width = options_.rotary.width, .factor = options_.rotary.magnitude});
}

}  // namespace lockstep::layers
