// Norms over the last axes. Weights start at 1 and biases at 0.
#pragma once

#include "lockstep/nn/module.hpp"

namespace lockstep {

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

class LayerNorm : public Module<LayerNorm> {
 public:
  explicit LayerNorm(int64_t width, const LayerNormOptions& options = {})
      : LayerNorm(Shape{width}, options) {}
  explicit LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options = {});

  Tensor forward(const Tensor& x);

  Tensor weight;
  Tensor bias;

 private:
  Shape shape_;
  double eps_;
};

struct RMSNormOptions {
  double eps = 0x1p-23;
  bool elementwise_affine = true;
};

class RMSNorm : public Module<RMSNorm> {
 public:
  explicit RMSNorm(int64_t width, const RMSNormOptions& options = {})
      : RMSNorm(Shape{width}, options) {}
  explicit RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options = {});

  Tensor forward(const Tensor& x);

  Tensor weight;

 private:
  Shape shape_;
  double eps_;
};

}  // namespace lockstep
