// Norms of each sample by itself, so they need no running statistics. Weights start at 1 and biases
// at 0.
#pragma once

#include "lockstep/nn/module.hpp"

namespace lockstep {

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
};

/// For [N, C, ...].
class GroupNorm : public Module<GroupNorm> {
 public:
  GroupNorm(int64_t groups, int64_t channels, const GroupNormOptions& options = {});

  Tensor forward(const Tensor& x);

  Tensor weight;  // both are [channels], or undefined
  Tensor bias;

 private:
  int64_t groups_;
  double eps_;
};

struct InstanceNormOptions {
  double eps = 1e-5;
  bool affine = false;
};

class InstanceNorm : public Module<InstanceNorm> {
 public:
  Tensor forward(const Tensor& x);

  Tensor weight;  // both are [channels], or undefined
  Tensor bias;

 protected:
  InstanceNorm(int image_axes, int64_t channels, const InstanceNormOptions& options);

 private:
  int image_axes_;
  double eps_;
};

/// For [N, C, L] and [C, L].
struct InstanceNorm1d : InstanceNorm {
  explicit InstanceNorm1d(int64_t channels, const InstanceNormOptions& options = {})
      : InstanceNorm(1, channels, options) {}
};

/// For [N, C, H, W] and [C, H, W].
struct InstanceNorm2d : InstanceNorm {
  explicit InstanceNorm2d(int64_t channels, const InstanceNormOptions& options = {})
      : InstanceNorm(2, channels, options) {}
};

/// For [N, C, D, H, W] and [C, D, H, W].
struct InstanceNorm3d : InstanceNorm {
  explicit InstanceNorm3d(int64_t channels, const InstanceNormOptions& options = {})
      : InstanceNorm(3, channels, options) {}
};

}  // namespace lockstep
