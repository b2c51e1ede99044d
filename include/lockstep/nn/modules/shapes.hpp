// Modules that compute nothing.
#pragma once

#include "lockstep/nn/module.hpp"

namespace lockstep {

class Identity : public Module<Identity> {
 public:
  Tensor forward(const Tensor& x) { return x; }
};

/// Joins a range of axes; by default all but the batch.
class Flatten : public Module<Flatten> {
 public:
  explicit Flatten(int first_axis = 1, int last_axis = -1)
      : first_axis_(first_axis), last_axis_(last_axis) {}
  Tensor forward(const Tensor& x) { return x.flatten(first_axis_, last_axis_); }

 private:
  int first_axis_;
  int last_axis_;
};

}  // namespace lockstep
