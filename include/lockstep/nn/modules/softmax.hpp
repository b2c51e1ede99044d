#pragma once

#include "lockstep/autograd/ops/softmax.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep {

template <Tensor (*kFunction)(const Tensor&, int)>
class AlongAxis : public Module<AlongAxis<kFunction>> {
 public:
  explicit AlongAxis(int axis) : axis_(axis) {}
  Tensor forward(const Tensor& x) { return kFunction(x, axis_); }

 private:
  int axis_;
};

using Softmax = AlongAxis<softmax>;
using LogSoftmax = AlongAxis<log_softmax>;

}  // namespace lockstep
