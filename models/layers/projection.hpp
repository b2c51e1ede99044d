#pragma once

#include "lockstep/nn/modules/linear.hpp"
#include "models/layers/construction.hpp"

namespace lockstep::layers {

/// A Linear that starts as those of language models do.
inline std::shared_ptr<Linear> projection(int64_t inputs, int64_t outputs, bool bias = false) {
  auto layer = std::make_shared<Linear>(inputs, outputs, LinearOptions{bias});
  initialize(layer->weight, Init::normal(0, kWeightDeviation));
  if (bias) initialize(layer->bias, Init::constant(0));
  return layer;
}

/// A weight under a name of its own, which LoRA leaves alone.
class Weight : public ModuleBase {
 public:
  explicit Weight(const Shape& shape)
      : values(register_parameter("weight", shape, Init::normal(0, kWeightDeviation))) {}

  Tensor values;
};

}  // namespace lockstep::layers
