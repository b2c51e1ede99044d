#pragma once

#include <memory>

#include "lockstep/runtime/device.hpp"
#include "lockstep/runtime/dtype.hpp"
#include "lockstep/runtime/shape.hpp"

namespace lockstep {

/// A tensor's elements as a kernel sees them. While a view lives, its memory stays in place: a
/// sharded or offloaded parameter is fetched for it. So keep views briefly, and make them on the
/// rank's own thread. A default view stands for an operand that is absent.
struct View {
  void* address = nullptr;
  Shape shape;
  Shape strides;  // in elements; 0 where an axis is broadcast
  DType dtype = DType::float32;
  Device device = Device::cpu;
  std::shared_ptr<void> hold;

  explicit operator bool() const { return hold != nullptr; }
  template <class T>
  T* data() const {
    return static_cast<T*>(address);
  }
  int dim() const { return shape.size(); }
  int64_t numel() const { return shape.numel(); }
  bool is_contiguous() const;
};

}  // namespace lockstep
