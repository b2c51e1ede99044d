#include "models/layers/norm.hpp"

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/normalization.hpp"

namespace lockstep::layers {

Norm::Norm(int64_t width, const NormOptions& options) : options_(options), shape_{width} {
  using enum NormOptions::Type;
  if (options.type == layer_without_weights) return;
  weight_ =
      register_parameter("weight", shape_, Init::constant(options.type == rms_plus_one ? 0 : 1));
  if (options.type == layer) bias_ = register_parameter("bias", shape_, Init::constant(0));
}

Tensor Norm::forward(const Tensor& x) {
  using enum NormOptions::Type;
  if (options_.type == rms) return rms_norm(x, shape_, weight_, options_.eps);
  if (options_.type != rms_plus_one) return layer_norm(x, shape_, weight_, bias_, options_.eps);
  // In 16 bits, adding 1 would round a small weight away.
  return rms_norm(x, shape_, weight_.to(DType::float32) + 1, options_.eps).to(weight_.dtype());
}

}  // namespace lockstep::layers
