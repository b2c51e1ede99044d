#pragma once

#include "lockstep/autograd/ops/resampling.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep {

/// interpolate() as a module, for use in a Sequential.
class Upsample : public Module<Upsample> {
 public:
  explicit Upsample(InterpolateOptions options) : options_(std::move(options)) {}
  Tensor forward(const Tensor& x) { return interpolate(x, options_); }

 private:
  InterpolateOptions options_;
};

}  // namespace lockstep
