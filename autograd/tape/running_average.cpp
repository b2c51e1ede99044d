#include "autograd/tape/running_average.hpp"

#include "autograd/tape/recompute_hooks.hpp"
#include "autograd/tape/sink.hpp"
#include "autograd/tape/tape_state.hpp"
#include "lockstep/autograd/grad.hpp"

namespace lockstep {

void apply_running_average(const Tensor& buffer, const Tensor& value, double momentum) {
  const NoGrad no_grad;
  buffer.mul_(1 - momentum).add_(value, momentum);
}

void update_running_average(const Tensor& buffer, const Tensor& value, double momentum) {
  if (!is_floating(buffer.dtype()) || value.shape() != buffer.shape()) {
    fail(
        "update_running_average: the buffer is {} of shape {}, and the value has the shape {}; "
        "give a floating-point buffer and a value of its shape",
        buffer.dtype(), buffer.shape(), value.shape());
  }
  const NoGrad no_grad;
  const bool applies_now = tape().replay == nullptr &&
                           (tape().listener == nullptr ||
                            !tape().listener->defer_running_average(buffer, value, momentum));
  if (applies_now) apply_running_average(buffer, value, momentum);
  if (tape().region != nullptr) tape().region->forget_use(*array_of(buffer).storage);
}

}  // namespace lockstep
