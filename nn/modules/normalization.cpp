#include "lockstep/nn/modules/normalization.hpp"

#include "lockstep/autograd/ops/normalization.hpp"

namespace lockstep {

LayerNorm::LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options)
    : shape_(normalized_shape), eps_(options.eps) {
  if (!options.elementwise_affine) return;
  weight = register_parameter("weight", shape_, Init::constant(1));
  if (options.bias) bias = register_parameter("bias", shape_, Init::constant(0));
}

Tensor LayerNorm::forward(const Tensor& x) { return layer_norm(x, shape_, weight, bias, eps_); }

RMSNorm::RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options)
    : shape_(normalized_shape), eps_(options.eps) {
  if (options.elementwise_affine) weight = register_parameter("weight", shape_, Init::constant(1));
}

Tensor RMSNorm::forward(const Tensor& x) { return rms_norm(x, shape_, weight, eps_); }

}  // namespace lockstep
