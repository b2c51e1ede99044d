#pragma once

#include "lockstep/autograd/ops/size2d.hpp"

namespace lockstep {

/// A setting for the three axes of a volume: `3`, or `{1, 3, 3}`.
struct Size3d {
  Size3d(int64_t all) : depth(all), plane(all) {}
  Size3d(int64_t depth, int64_t height, int64_t width) : depth(depth), plane(height, width) {}

  int64_t depth;
  Size2d plane;
};

}  // namespace lockstep
