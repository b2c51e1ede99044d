#include "models/layers/delta_net.hpp"

#include <numbers>

#include "autograd/ops/recurrence.hpp"
#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "lockstep/autograd/ops/swiglu.hpp"
#include "models/layers/projection.hpp"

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
  const Tensor mixed = norm_(gated_delta_rule(qkv, log_decay, beta,
                                              {.key_heads = options_.key_heads,
                                               .key_width = options_.key_width,
                                               .value_width = options_.value_width,
                                               .document_starts = positions.document_starts,
                                               .state = state}))
                           .flatten(2);
  return output_(swiglu(gate_(x), mixed), residual);
}

std::pair<Tensor, Tensor> DeltaNet::convolve(const Tensor& qkv, const Positions& positions) const {
  const Tensor taps = taps_.values.squeeze(1);
  if (positions.cache == nullptr)
    return {causal_convolution(qkv, taps, positions.document_starts), {}};
  const int64_t batch = qkv.size(0);
  const int64_t time = qkv.size(1);
  const int64_t reach = options_.taps - 1;
  std::vector<Tensor>& carried = positions.cache->recurrent_state(layer_, time);
  if (carried.empty()) {
    carried = {zeros({batch, reach, channels()}, qkv.dtype(), qkv.device()),
               zeros({batch, options_.value_heads, options_.key_width, options_.value_width},
                     DType::float32, qkv.device())};
  }
  const Tensor joined = cat({carried[0], qkv}, 1);
  carried[0] = joined.narrow(1, time, reach).clone();
  return {causal_convolution(joined, taps).narrow(1, reach, time), carried[1]};
}

}  // namespace lockstep::layers
