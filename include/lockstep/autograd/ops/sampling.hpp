// Random choices, as int64 indices. They draw as rand() does, so the layout of a run changes none.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// `count` classes for `weights` [classes], or for each row of [rows, classes], with odds in
/// proportion to the weights. These must be finite and not negative, and enough of them positive;
/// that check waits for a GPU.
Tensor multinomial(const Tensor& weights, int64_t count, bool replacement = false);

/// 0, ..., count - 1 in random order.
Tensor randperm(int64_t count, Device device = default_device());

}  // namespace lockstep
