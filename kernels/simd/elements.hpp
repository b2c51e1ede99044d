// How CPU kernels read and write tensors of any strides and type: in blocks of row-major order,
// converted to float, or to int64_t where the arithmetic must be exact.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lockstep/runtime/view.hpp"

namespace lockstep::kernels::cpu {

/// Elements in a buffer on the stack; a few such buffers stay in the first-level cache.
constexpr int64_t kElementBlock = 1024;

/// Elements of cheap work that are worth waking another thread for.
constexpr int64_t kElementGrain = 16 * kElementBlock;

template <class T>
constexpr DType kOwnType = sizeof(T) == sizeof(float) ? DType::float32 : DType::int64;

/// Converts `count` elements that lie `stride` elements apart. Floats become integers by
/// truncation; NaN becomes 0, and values beyond int64 become its limits.
template <class T>
void read_run(const void* from, DType dtype, int64_t stride, int64_t count, T* to);
template <class T>
void write_run(const T* from, int64_t count, void* to, DType dtype, int64_t stride);

/// A view's elements, numbered in row-major order. It borrows the view's memory.
class Elements {
 public:
  Elements() = default;
  explicit Elements(const View& view);
  /// With the axes permuted first.
  Elements(const View& view, const Shape& axis_order);

  /// Whether all are one element, repeated.
  bool is_uniform() const { return dims_ == 1 && strides_[0] == 0; }

  /// `count`, or fewer where stopping at the end of a long row spares a copy.
  int64_t best_count(int64_t begin, int64_t count) const {
    constexpr int64_t kLongRow = 128;
    const int64_t row = sizes_[dims_ - 1];
    if (dims_ == 1 || row < kLongRow || strides_[dims_ - 1] != 1) return count;
    return std::min(count, row - begin % row);
  }

  /// Elements [begin, begin + count): in place where they lie ready, otherwise in `buffer`.
  template <class T>
  const T* load(int64_t begin, int64_t count, T* buffer) const {
    if (T* ready = in_place<T>(begin, count)) return ready;
    gather(begin, count, buffer);
    return buffer;
  }

  /// Where to compute those elements, before handing them to store().
  template <class T>
  T* destination(int64_t begin, int64_t count, T* buffer) const {
    T* ready = in_place<T>(begin, count);
    return ready != nullptr ? ready : buffer;
  }

  template <class T>
  void store(int64_t begin, int64_t count, const T* values) const {
    if (values != in_place<T>(begin, count)) scatter(begin, count, values);
  }

 private:
  void append_axis(int64_t size, int64_t stride);
  int64_t offset_of(int64_t index) const;

  template <class T>
  T* in_place(int64_t begin, int64_t count) const {
    if (dtype_ != kOwnType<T> || strides_[dims_ - 1] != 1) return nullptr;
    T* data = reinterpret_cast<T*>(address_);
    if (dims_ == 1) return data + begin;
    const int64_t row = sizes_[dims_ - 1];
    return begin % row + count <= row ? data + offset_of(begin) : nullptr;
  }
  template <class T>
  void gather(int64_t begin, int64_t count, T* to) const;
  template <class T>
  void scatter(int64_t begin, int64_t count, const T* from) const;
  template <class Visit>
  void for_each_run(int64_t begin, int64_t count, const Visit& visit) const;

  std::byte* address_;
  DType dtype_;
  int dims_;  // after merging the axes that one stride can walk; at least 1
  int64_t sizes_[Shape::kMaxDims];
  int64_t strides_[Shape::kMaxDims];
};

}  // namespace lockstep::kernels::cpu
