#include "models/layers/feed_forward.hpp"

#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "lockstep/autograd/ops/swiglu.hpp"
#include "models/layers/projection.hpp"

namespace lockstep::layers {
namespace {

using Gate = FeedForwardOptions::Gate;

Tensor activate(Activation activation, const Tensor& x) {
  if (activation == Activation::silu) return silu(x);
  if (activation == Activation::relu) return relu(x);
  return activation == Activation::gelu ? gelu(x) : gelu_tanh(x);
}

}  // namespace

Tensor gated(Activation activation, const Tensor& gate, const Tensor& up) {
  if (activation == Activation::silu) return swiglu(gate, up);
  if (activation == Activation::gelu_tanh) return geglu_tanh(gate, up);
  return activate(activation, gate) * up;
}

FeedForward::FeedForward(int64_t width, const FeedForwardOptions& options)
    : gate_type_(options.gate), activation_(options.activation) {
  const auto add = [&](const std::string& name, int64_t inputs, int64_t outputs) {
    return &register_module(name, projection(inputs, outputs, options.bias));
  };
  if (gate_type_ == Gate::separate) gate = add(options.gate_name, width, options.width);
  up = add(options.up_name, width, gate_type_ == Gate::fused ? 2 * options.width : options.width);
  down = add(options.down_name, options.width, width);
}

Tensor FeedForward::forward(const Tensor& x, const Tensor& residual) {
  const auto whole = [this](const Tensor& input, const Tensor& addend) {
    return (*down)(hidden(input), addend);
  };
  if (piece_tokens == 0 || x.size(1) <= piece_tokens) return whole(x, residual);
  std::vector<Tensor> results;
  for (int64_t first = 0; first < x.size(1); first += piece_tokens) {
    const auto piece_of = [&](const Tensor& all) {
      return all.defined() ? all.slice(1, first, first + piece_tokens) : all;
    };
    const Tensor input = piece_of(x);
    results.push_back(checkpoint(whole, input, piece_of(residual)));
  }
  return cat(results, 1);
}

Tensor FeedForward::hidden(const Tensor& x) {
  if (gate_type_ == Gate::none) return activate(activation_, (*up)(x));
  if (gate_type_ == Gate::fused) {
    const std::vector<Tensor> halves = chunk((*up)(x), 2, -1);
    return gated(activation_, halves[0], halves[1]);
  }
  const Tensor opening = (*gate)(x);  // the order of calls is that of the sums in backward
  return gated(activation_, opening, (*up)(x));
}

int64_t compute_in_pieces(ModuleBase& model, int64_t tokens) {
  int64_t count = 0;
  for (const auto& [name, module] : model.named_modules()) {
    auto* layer = dynamic_cast<FeedForward*>(module);
    if (layer == nullptr || name.find(".experts.") != std::string::npos) continue;
    layer->piece_tokens = tokens;
    ++count;
  }
  return count;
}

}  // namespace lockstep::layers
