#include "zero/step/parameter_sink.hpp"

#include "autograd/tape/tensor_impl.hpp"
#include "zero/comm/collectives.hpp"
#include "zero/step/accumulation.hpp"
#include "zero/step/coordinator.hpp"

namespace lockstep::zero {
namespace {

// What grad() returns. A change to it would be lost, so it refuses one.
class GradientCopy final : public Provider {
 public:
  GradientCopy(Array values, const char* name) : values_(std::move(values)), name_(name) {}

  std::shared_ptr<void> acquire() override { return {values_.storage, values_.storage->address()}; }
  void written() override {
    fail(
        "grad() of '{}' is a copy of its engine's sum, so changing it would not reach the step. "
        "Clip with Recipe::clip, change gradients in a hook, or change a clone()",
        name_);
  }

 private:
  Array values_;
  const char* name_;
};

}  // namespace

ParameterSink::ParameterSink(Parameter& parameter, Accumulation& accumulation)
    : parameter_(parameter), accumulation_(accumulation) {
  parameter.tensor().impl()->sink = this;
}

ParameterSink::~ParameterSink() { parameter_.tensor().impl()->sink = nullptr; }

void ParameterSink::receive(Array contribution) {
  accumulation_.coordinator().router().receive(*this, std::move(contribution));
}

Tensor ParameterSink::gradient() {
  accumulation_.coordinator().world().barrier(
      fmt::format("reading the gradient of '{}'", parameter_.name()));
  if (!parameter_.gradient()) return {};
  const Array whole = all_gather_gradients(std::array{&parameter_})[0];
  kernels::launch(
      whole.device(),
      kernels::Fold{acquire(whole), {}, 1, acquire(whole), parameter_.gradient().normaliser()});
  auto copy = std::make_shared<GradientCopy>(whole, parameter_.weights().name);
  return wrap(Array::over(std::make_shared<Storage>(std::move(copy), whole.device()),
                          parameter_.tensor().shape(), DType::float32));
}

void ParameterSink::zero_grad() { accumulation_.coordinator().router().zero_grad(*this); }

}  // namespace lockstep::zero
