#include "lockstep/nn/modules/group_norm.hpp"

#include "autograd/tape/arrays.hpp"
#include "lockstep/autograd/ops/group_norm.hpp"
#include "nn/option_checks.hpp"

namespace lockstep {

GroupNorm::GroupNorm(int64_t groups, int64_t channels, const GroupNormOptions& options)
    : groups_(groups), eps_(options.eps) {
  check_sizes("GroupNorm", {{"count of groups", groups}, {"count of channels", channels}});
  if (channels % groups != 0) {
    fail("GroupNorm has {} groups and {} channels; the groups must divide the channels", groups,
         channels);
  }
  if (!options.affine) return;
  weight = register_parameter("weight", {channels}, Init::constant(1));
  bias = register_parameter("bias", {channels}, Init::constant(0));
}

Tensor GroupNorm::forward(const Tensor& x) { return group_norm(x, groups_, weight, bias, eps_); }

InstanceNorm::InstanceNorm(int image_axes, int64_t channels, const InstanceNormOptions& options)
    : image_axes_(image_axes), eps_(options.eps) {
  check_sizes("InstanceNorm", {{"count of channels", channels}});
  if (!options.affine) return;
  weight = register_parameter("weight", {channels}, Init::constant(1));
  bias = register_parameter("bias", {channels}, Init::constant(0));
}

Tensor InstanceNorm::forward(const Tensor& x) {
  if (x.dim() == image_axes_ + 1) return forward(x.unsqueeze(0)).squeeze(0);
  if (x.dim() != image_axes_ + 2) {
    fail_op(Op("instance_norm", {}),
            "InstanceNorm{0}d got an input of shape {1}; give [N, C] or [C], and {0} more axes",
            image_axes_, x.shape());
  }
  return instance_norm(x, weight, bias, eps_);
}

}  // namespace lockstep
