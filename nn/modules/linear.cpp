#include "lockstep/nn/modules/linear.hpp"

#include <cmath>

#include "lockstep/autograd/ops/linear.hpp"
#include "nn/lora.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options) {
  if (in_features < 0 || out_features < 0) {
    fail("Linear cannot have {} inputs and {} outputs; neither may be negative", in_features,
         out_features);
  }
  const double bound = in_features > 0 ? 1 / std::sqrt(static_cast<double>(in_features)) : 0;
  weight = register_parameter("weight", {out_features, in_features}, Init::uniform(-bound, bound));
  if (options.bias) bias = register_parameter("bias", {out_features}, Init::uniform(-bound, bound));
}

Tensor Linear::forward(const Tensor& x, const Tensor& residual) {
  const Tensor result = linear(x, weight, bias, {.residual = residual});
  return adapter ? adapter->add_to(result, x) : result;
}

}  // namespace lockstep
