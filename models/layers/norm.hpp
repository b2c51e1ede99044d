#pragma once

#include "lockstep/nn/module.hpp"

namespace lockstep::layers {

struct NormOptions {
  enum class Type : uint8_t {
    rms,
    rms_plus_one,  // scales by 1 + weight
    layer,
    layer_without_weights,
  };
  Type type = Type::rms;
  double eps = 1e-6;

  bool operator==(const NormOptions&) const = default;
};

/// Over the last axis.
class Norm : public Module<Norm> {
 public:
  Norm(int64_t width, const NormOptions& options);
  Tensor forward(const Tensor& x);

 private:
  NormOptions options_;
  Shape shape_;
  Tensor weight_;
  Tensor bias_;
};

}  // namespace lockstep::layers
