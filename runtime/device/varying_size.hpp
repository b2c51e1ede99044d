#pragma once

#include "runtime/device/backend.hpp"

namespace lockstep {

/// For a size that varies from batch to batch. A device that holds no values runs only a few
/// batches, which stand for all, so it gets the largest.
template <class Size>
const Size& varying_size(const Size& actual, const Size& largest) {
  return holds_values(default_device()) ? actual : largest;
}

}  // namespace lockstep
