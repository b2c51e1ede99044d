#include "lockstep/nn/modules/batch_norm.hpp"

#include "autograd/tape/arrays.hpp"
#include "lockstep/autograd/ops/batch_norm.hpp"

namespace lockstep {

BatchNorm::BatchNorm(int image_axes, int64_t channels, const BatchNormOptions& options)
    : image_axes_(image_axes), options_(options) {
  if (options.affine) {
    weight = register_parameter("weight", {channels}, Init::constant(1));
    bias = register_parameter("bias", {channels}, Init::constant(0));
  }
  if (options.track_running_stats) {
    running_mean = register_buffer("running_mean", zeros({channels}));
    running_var = register_buffer("running_var", ones({channels}));
  }
}

Tensor BatchNorm::forward(const Tensor& x) {
  if (x.dim() != image_axes_ + 2 && !(image_axes_ == 1 && x.dim() == 2)) {
    fail_op(Op("batch_norm", {}), "BatchNorm{}d got an input of shape {}; give {}", image_axes_,
            x.shape(), image_axes_ == 1 ? "[N, C] or [N, C, L]" : "[N, C, H, W]");
  }
  return batch_norm(
      x, running_mean, running_var, weight, bias,
      {is_training() || !options_.track_running_stats, options_.momentum, options_.eps});
}

}  // namespace lockstep
