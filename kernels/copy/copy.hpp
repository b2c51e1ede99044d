#pragma once

#include "kernels/launch.hpp"

namespace lockstep::kernels {

/// to = from, converted. Equal shapes, any strides and types, one device.
struct Copy {
  static constexpr const char* kName = "copy";
  View from;
  View to;
};

/// Any strides and type.
struct Fill {
  static constexpr const char* kName = "fill";
  View to;
  double value;
};

}  // namespace lockstep::kernels
