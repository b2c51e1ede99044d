#include "models/layers/block.hpp"

#include "lockstep/autograd/ops/arithmetic.hpp"

namespace lockstep::layers {

Block::Block(int64_t width, const BlockOptions& options, int64_t layer)
    : is_parallel_(options.wiring == BlockOptions::Wiring::parallel),
      branch_scale_(options.branch_scale) {
  using enum BlockOptions::Wiring;
  const auto norm = [&](const char* name) {
    return &register_module<Norm>(name, width, options.norm);
  };
  const bool norms_after = options.wiring == norm_after || options.wiring == norm_both;
  if (options.wiring != norm_after) first_.before = norm("input_layernorm");
  if (options.delta_net) {
    delta_net_ = &register_module<DeltaNet>("linear_attn", width, *options.delta_net,
                                            options.norm.eps, layer);
  } else {
    attention_ = &register_module<SelfAttention>(options.attention.name, width, options.attention,
                                                 options.norm, layer);
  }
  (norms_after ? first_.after : second_.before) = norm("post_attention_layernorm");
  if (options.wiring == norm_both) second_.before = norm("pre_feedforward_layernorm");
  if (options.mixture) {
    mixture_ = &register_module<Mixture>(options.mixture->expert.name, width, *options.mixture);
  } else {
    feed_forward_ =
        &register_module<FeedForward>(options.feed_forward.name, width, options.feed_forward);
  }
  if (norms_after) second_.after = norm("post_feedforward_layernorm");
}

template <class Layer>
Tensor Block::add_branch(const Branch& branch, const Tensor& x, const Tensor& residual,
                         const Layer& layer) const {
  const Tensor input = branch.before != nullptr ? (*branch.before)(x) : x;
  if (branch.after == nullptr && branch_scale_ == 1) return layer(input, residual);
  Tensor change = layer(input, Tensor());
  if (branch.after != nullptr) change = (*branch.after)(change);
  return residual + (branch_scale_ == 1 ? change : change * branch_scale_);
}

std::pair<Tensor, Routing> Block::forward(const Tensor& x, const Positions& positions,
                                          const Tensor& frequencies) {
  const auto mix_tokens = [&](const Tensor& input, const Tensor& residual) {
    return attention_ != nullptr ? (*attention_)(input, residual, positions, frequencies)
                                 : (*delta_net_)(input, residual, positions);
  };
  Routing routing;
  const auto mix_features = [&](const Tensor& input, const Tensor& residual) {
    if (feed_forward_ != nullptr) return (*feed_forward_)(input, residual);
    Tensor result;
    std::tie(result, routing) = (*mixture_)(input, residual);
    return result;
  };
  const Tensor mixed = add_branch(first_, x, x, mix_tokens);
  const Tensor result = add_branch(second_, is_parallel_ ? x : mixed, mixed, mix_features);
  return {result, routing};
}

}  // namespace lockstep::layers
