#include "models/layers/delta_net.hpp"

#include <numbers>

#include "autograd/ops/recurrence.hpp"
#include "kernels/recurrence/delta_rule.hpp"
#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "lockstep/autograd/ops/swiglu.hpp"
#include "models/layers/projection.hpp"
#include "models/layers/ragged_batch.hpp"

namespace lockstep::layers {

DeltaNet::DeltaNet(int64_t width, const DeltaNetOptions& options, double norm_eps, int64_t layer)
    : options_(options),
      layer_(layer),
      step_bias_(register_parameter("dt_bias", {options.value_heads}, Init::constant(1))),
      log_rate_(register_parameter("A_log", {options.value_heads},  // rates from 1/16 to 16
                                   Init::uniform(-4 * std::numbers::ln2, 4 * std::numbers::ln2))),
      taps_(register_module<Weight>("conv1d", Shape{channels(), 1, options.taps})),
      norm_(register_module<Norm>("norm", options.value_width, NormOptions{.eps = norm_eps})),
      qkv_(register_module("in_proj_qkv", projection(width, channels()))),
      gate_(register_module("in_proj_z", projection(width, values()))),
      beta_(register_module("in_proj_b", projection(width, options.value_heads))),
      step_(register_module("in_proj_a", projection(width, options.value_heads))),
      output_(register_module("out_proj", projection(values(), width))) {}

// Each step has a line of its own, since the order of calls is that of the sums in backward.
Tensor DeltaNet::forward(const Tensor& x, const Tensor& residual, const Positions& positions) {
  constexpr DType kExact = DType::float32;
  const auto [convolved, state] = convolve(qkv_(x), positions);
  const Tensor qkv = silu(convolved);
  const Tensor beta = sigmoid(beta_(x).to(kExact));
  const Tensor bias = step_bias_.to(kExact);
  const Tensor step = softplus(step_(x).to(kExact) + bias);
  const Tensor log_decay = step * -exp(log_rate_.to(kExact));
  const Tensor mixed =
      norm_(positions.batch != nullptr
                ? continue_rule(qkv, log_decay, beta, *positions.batch)
                : gated_delta_rule(qkv, log_decay, beta, rule(state, positions.document_starts)))
          .flatten(2);
  return output_(swiglu(gate_(x), mixed), residual);
}

std::pair<Tensor, Tensor> DeltaNet::convolve(const Tensor& qkv, const Positions& positions) const {
  const Tensor taps = taps_.values.squeeze(1);
  if (positions.batch != nullptr) {
    std::vector<Tensor> parts;
    for (const auto& [cache, first, count] : positions.batch->runs) {
      parts.push_back(
          continue_convolution(qkv.narrow(1, first, count), taps, cache->layer(layer_).state));
    }
    return {cat(parts, 1), {}};
  }
  if (positions.cache == nullptr)
    return {causal_convolution(qkv, taps, positions.document_starts), {}};
  std::vector<Tensor>& carried = positions.cache->recurrent_state(layer_, qkv.size(1));
  const Tensor convolved = continue_convolution(qkv, taps, carried);
  return {convolved, carried[kRuleState]};
}

Tensor DeltaNet::continue_convolution(const Tensor& qkv, const Tensor& taps,
                                      std::vector<Tensor>& carried) const {
  const int64_t batch = qkv.size(0);
  const int64_t time = qkv.size(1);
  const int64_t reach = options_.taps - 1;
  if (carried.empty()) {
    carried = {zeros({batch, reach, channels()}, qkv.dtype(), qkv.device()),
               zeros({batch, options_.value_heads, options_.key_width, options_.value_width},
                     DType::float32, qkv.device())};
  }
  const Tensor joined = cat({carried[kLastInputs], qkv}, 1);
  carried[kLastInputs] = joined.narrow(1, time, reach).clone();
  return causal_convolution(joined, taps).narrow(1, reach, time);
}

DeltaRuleOptions DeltaNet::rule(const Tensor& state, const Tensor& document_starts) const {
  return {options_.key_heads, options_.key_width, options_.value_width, document_starts, state};
}

// Training works through chunks. To get its bits, the state moves on only by whole chunks, and the
// chunk that is still open is computed again with each token.
Tensor DeltaNet::continue_rule(const Tensor& qkv, const Tensor& log_decay, const Tensor& beta,
                               const RaggedBatch& batch) const {
  std::vector<Tensor> parts;
  for (const auto& [cache, first, count] : batch.runs) {
    std::vector<Tensor>& carried = cache->layer(layer_).state;
    std::vector<Tensor> inputs{qkv, log_decay, beta};
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = inputs[i].narrow(1, first, count);
      if (carried.size() > kOpenChunk) inputs[i] = cat({carried[kOpenChunk + i], inputs[i]}, 1);
    }
    carried.resize(kOpenChunk);
    const int64_t time = inputs[0].size(1);
    const int64_t known = time - count;
    const int64_t closed = time / kernels::kDeltaChunk * kernels::kDeltaChunk;
    const auto apply = [&](int64_t begin, int64_t end, const Tensor& state) {
      const auto part = [&](int input) { return inputs[input].slice(1, begin, end); };
      const std::array cut{part(0), part(1), part(2)};
      parts.push_back(gated_delta_rule(cut[0], cut[1], cut[2], rule(state, {}))
                          .slice(1, std::max<int64_t>(known - begin, 0)));
    };
    if (closed > 0) apply(0, closed, carried[kRuleState]);
    if (closed == time) continue;
    apply(closed, time, carried[kRuleState].clone());
    for (const Tensor& input : inputs) carried.push_back(input.slice(1, closed).clone());
  }
  return cat(parts, 1);
}

}  // namespace lockstep::layers
