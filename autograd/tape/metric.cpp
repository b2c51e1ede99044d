#include "lockstep/autograd/metric.hpp"

#include "autograd/tape/sink.hpp"
#include "autograd/tape/tape_state.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

void record_metric(const std::string& name, const Tensor& value) {
  if (value.numel() != 1) {
    fail("the metric '{}' has the shape {}; record a scalar, such as its mean", name,
         value.shape());
  }
  if (tape().replay == nullptr && tape().listener != nullptr) {
    tape().listener->record_metric(name, value.detach());
  }
}

}  // namespace lockstep
