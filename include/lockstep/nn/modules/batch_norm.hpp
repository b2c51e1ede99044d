#pragma once

#include "lockstep/nn/module.hpp"

namespace lockstep {

struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = true;
  /// Without running statistics, evaluation too uses those of the batch.
  bool track_running_stats = true;
};

/// Normalises each channel over the micro-batch, whose size is therefore part of the model.
class BatchNorm : public Module<BatchNorm> {
 public:
  Tensor forward(const Tensor& x);

  Tensor weight;  // all four are [channels], or undefined
  Tensor bias;
  Tensor running_mean;
  Tensor running_var;

 protected:
  BatchNorm(int image_axes, int64_t channels, const BatchNormOptions& options);

 private:
  int image_axes_;
  BatchNormOptions options_;
};

/// For [N, C] and [N, C, L].
struct BatchNorm1d : BatchNorm {
  explicit BatchNorm1d(int64_t channels, const BatchNormOptions& options = {})
      : BatchNorm(1, channels, options) {}
};

/// For [N, C, H, W].
struct BatchNorm2d : BatchNorm {
  explicit BatchNorm2d(int64_t channels, const BatchNormOptions& options = {})
      : BatchNorm(2, channels, options) {}
};

}  // namespace lockstep
