// The two ways to go backward, and the modes of the tape.
#include "lockstep/autograd/grad.hpp"

#include <utility>

#include "autograd/tape/pass.hpp"
#include "autograd/tape/sink.hpp"
#include "autograd/tape/tape_state.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"

namespace lockstep {
namespace {

void check_root(const char* call, const Tensor& root, const Tensor& seed) {
  if (!root.requires_grad()) {
    fail(
        "{}: the tensor depends on nothing that requires a gradient. Check for NoGrad, detach() "
        "and frozen parameters, or call requires_grad_() on an input",
        call);
  }
  if (!seed.defined() && root.numel() != 1) {
    fail("{}: the tensor has the shape {}, so reduce it to a scalar or pass its gradient", call,
         root.shape());
  }
  if (seed.defined() && (seed.shape() != root.shape() || seed.device() != root.device())) {
    fail("{}: the gradient has the shape {} on {}, but its tensor {} on {}", call, seed.shape(),
         seed.device(), root.shape(), root.device());
  }
}

}  // namespace

void Tensor::backward(const BackwardOptions& options) const { backward(Tensor(), options); }

void Tensor::backward(const Tensor& seed, const BackwardOptions& options) const {
  check_root("backward", *this, seed);
  if (tape().region != nullptr || tape().replay != nullptr) {
    fail(
        "backward inside recomputed code would add its gradients twice; call it outside, or use "
        "grad()");
  }
  Pass pass({*this}, nullptr, options);
  TapeListener* listener = tape().listener;
  const std::vector<GradientSink*> sinks =
      listener != nullptr ? pass.sinks() : std::vector<GradientSink*>();
  if (!sinks.empty() && options.create_graph) {
    fail("an engine's gradients cannot be differentiated; use grad() with create_graph instead");
  }
  if (tape().passes > 0) {
    if (!sinks.empty()) {
      fail("backward inside a rule or a hook reached an engine; use grad() there");
    }
    listener = nullptr;
  }

  const double scale = listener != nullptr ? listener->begin_pass(*this, seed.defined(), sinks) : 1;
  try {
    const GradMode recording(options.create_graph);
    std::vector<Tensor> seeds;
    seeds.push_back(!seed.defined() ? full_like(*this, scale)
                    : scale == 1    ? seed
                                    : mul(seed, scale));
    pass.run(std::move(seeds), scale);
    if (listener != nullptr) listener->end_pass();
  } catch (...) {
    if (listener != nullptr) listener->abandon_pass();
    throw;
  }
}

std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  std::vector<Tensor> seeds = options.grad_outputs;
  if (seeds.empty()) seeds.resize(outputs.size());
  if (seeds.size() != outputs.size()) {
    fail("grad: there are {} outputs but {} grad_outputs", outputs.size(), seeds.size());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    check_root("grad", outputs[i], seeds[i]);
    if (!seeds[i].defined()) seeds[i] = ones_like(outputs[i]);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].requires_grad() && tape().replay == nullptr) {
      fail("grad: input {} requires no gradient; call requires_grad_() on it before using it", i);
    }
  }
  Pass pass(outputs, &inputs, {options.retain_graph, options.create_graph});
  pass.run(std::move(seeds), 1);

  std::vector<Tensor> gradients;
  for (size_t i = 0; i < inputs.size(); ++i) {
    gradients.push_back(pass.target_gradient(i));
    if (!gradients.back().defined() && !options.allow_unused) {
      fail("grad: the outputs do not depend on input {}; pass allow_unused if that is intended", i);
    }
  }
  return gradients;
}

Tensor grad(const Tensor& output, const Tensor& input, const GradOptions& options) {
  return grad(std::vector{output}, std::vector{input}, options)[0];
}

bool is_grad_enabled() { return tape().grad_enabled; }

GradMode::GradMode(bool enabled) : previous_(std::exchange(tape().grad_enabled, enabled)) {}
GradMode::~GradMode() { tape().grad_enabled = previous_; }

DetectAnomaly::DetectAnomaly() : previous_(std::exchange(tape().detect_anomaly, true)) {}
DetectAnomaly::~DetectAnomaly() { tape().detect_anomaly = previous_; }

}  // namespace lockstep
