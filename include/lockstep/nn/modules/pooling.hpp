#pragma once

#include "lockstep/autograd/ops/pooling.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep {

template <Tensor (*kPool)(const Tensor&, Size2d, const Pool2dOptions&)>
class Pool2d : public Module<Pool2d<kPool>> {
 public:
  explicit Pool2d(Size2d kernel_size, const Pool2dOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}
  Tensor forward(const Tensor& x) { return kPool(x, kernel_size_, options_); }

 private:
  Size2d kernel_size_;
  Pool2dOptions options_;
};

using MaxPool2d = Pool2d<max_pool2d>;
using AvgPool2d = Pool2d<avg_pool2d>;

class AdaptiveAvgPool2d : public Module<AdaptiveAvgPool2d> {
 public:
  explicit AdaptiveAvgPool2d(Size2d output_size) : output_size_(output_size) {}
  Tensor forward(const Tensor& x) { return adaptive_avg_pool2d(x, output_size_); }

 private:
  Size2d output_size_;
};

}  // namespace lockstep
