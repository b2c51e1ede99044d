#pragma once

#include <cstdint>

namespace lockstep {

/// A setting for both axes of an image: `3`, or `{3, 5}`.
struct Size2d {
  Size2d(int64_t both) : height(both), width(both) {}
  Size2d(int64_t height, int64_t width) : height(height), width(width) {}

  int64_t height;
  int64_t width;
};

}  // namespace lockstep
