#pragma once

#include <memory>

#include "lockstep/runtime/view.hpp"
#include "runtime/memory/storage.hpp"

namespace lockstep {

/// A strided tensor without a history: a handle to storage, and a way to look at it. Holding one
/// fetches nothing; acquire() does.
struct Array {
  std::shared_ptr<Storage> storage;
  Shape shape;
  Shape strides;
  int64_t offset = 0;  // in elements
  DType dtype = DType::float32;

  static Array empty(const Shape& shape, DType dtype, Device device, Arena arena = Arena::compute);
  /// A contiguous array over all of `storage`.
  static Array over(std::shared_ptr<Storage> storage, const Shape& shape, DType dtype);

  explicit operator bool() const { return storage != nullptr; }

  Device device() const { return storage->device(); }
  int64_t numel() const { return shape.numel(); }
  int64_t bytes() const { return numel() * element_size(dtype); }
  bool is_contiguous() const;

  /// Whether it is contiguous and nothing else can see its bytes, so that they may be overwritten.
  bool is_exclusive() const;

  /// Elements [begin, begin + count) of a contiguous array, as one axis.
  Array flat(int64_t begin, int64_t count) const;
  Array flat() const { return flat(0, numel()); }

  /// Copies a contiguous array's bytes from and to host memory, and waits for the copy.
  void upload(const void* from) const;
  void download(void* to) const;
  /// The same, but a device that holds no values leaves `to` as it is.
  void download_if_any(void* to) const;
};

/// The elements for a kernel; absent for an empty handle. Where a provider supplies them, as for a
/// sharded or offloaded parameter, this call gathers them, and may wait for other ranks.
View acquire(const Array& array);

Shape contiguous_strides(const Shape& shape);
bool is_contiguous(const Shape& shape, const Shape& strides);

}  // namespace lockstep
