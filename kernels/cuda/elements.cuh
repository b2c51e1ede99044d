// Operands of any strides and type, read and written as float, or as int64_t where the arithmetic
// must be exact. The conversions are those of the CPU.
#pragma once

#include "kernels/cuda/floats.cuh"

namespace lockstep::cuda {

/// By truncation; NaN becomes 0, and values beyond int64 become its limits.
__device__ inline int64_t to_whole(float value) {
  if (value > -0x1p63F && value < 0x1p63F) return static_cast<int64_t>(value);
  return value > 0 ? INT64_MAX : value < 0 ? INT64_MIN : 0;
}
__device__ inline int64_t to_whole(int64_t value) { return value; }

/// A view's elements, numbered in row-major order. An offset is a distance in its memory.
class Elements {
 public:
  Elements() = default;
  Elements(const View& view) : address_(view.address), dtype_(view.dtype) {
    for (int axis = 0; axis < view.dim(); ++axis) append(view.shape[axis], view.strides[axis]);
  }
  /// With the axes permuted first.
  Elements(const View& view, const Shape& order) : address_(view.address), dtype_(view.dtype) {
    for (const int64_t axis : order) append(view.shape[axis], view.strides[axis]);
  }

  /// Whether offsets equal indices.
  bool is_dense() const { return dims_ == 1 && strides_[0] == 1; }
  __device__ explicit operator bool() const { return address_ != nullptr; }

  __device__ int64_t offset_of(int64_t index) const { return locate(index).offset; }

  template <class T>
  __device__ T at(int64_t offset) const {
    switch (dtype_) {
      case DType::boolean:
        return *stored<uint8_t>(offset) != 0 ? 1 : 0;
      case DType::uint8:
        return *stored<uint8_t>(offset);
      case DType::int32:
        return static_cast<T>(*stored<int32_t>(offset));
      case DType::int64:
        return static_cast<T>(*stored<int64_t>(offset));
      default:
        if constexpr (std::is_same_v<T, float>) {
          return floats()[offset];
        } else {
          return to_whole(floats()[offset]);
        }
    }
  }

  template <class T>
  __device__ void set_at(int64_t offset, T value) const {
    if (is_floating(dtype_)) return floats().set(offset, static_cast<float>(value));
    set_bits_at(offset, dtype_ == DType::boolean ? value != 0 : to_whole(value));
  }

  /// For moving an element unchanged between views of one type.
  __device__ uint64_t bits_at(int64_t offset) const {
    if (dtype_ == DType::int64) return *stored<uint64_t>(offset);
    if (has_four_bytes()) return *stored<uint32_t>(offset);
    return is_floating(dtype_) ? *stored<uint16_t>(offset) : *stored<uint8_t>(offset);
  }

  __device__ void set_bits_at(int64_t offset, uint64_t bits) const {
    if (dtype_ == DType::int64) {
      *stored<uint64_t>(offset) = bits;
    } else if (has_four_bytes()) {
      *stored<uint32_t>(offset) = static_cast<uint32_t>(bits);
    } else if (is_floating(dtype_)) {
      *stored<uint16_t>(offset) = static_cast<uint16_t>(bits);
    } else {
      *stored<uint8_t>(offset) = static_cast<uint8_t>(bits);
    }
  }

  template <class T>
  __device__ T get(int64_t index) const {
    return at<T>(offset_of(index));
  }
  template <class T>
  __device__ void set(int64_t index, T value) const {
    set_at(offset_of(index), value);
  }

  /// The first min(count, kPack) elements from `index`, then `padding`; count > 0.
  template <class T>
  __device__ PackOf<T> load(int64_t index, int64_t count, T padding = 0) const {
    Place place = locate(index);
    if constexpr (std::is_same_v<T, float>) {
      if (lie_together(place, count)) return floats().load(place.offset, count, padding);
    }
    if (place.stride == 0 && place.left >= kPack && count >= kPack) {
      return PackOf<T>::all(at<T>(place.offset));
    }
    PackOf<T> pack{};
#pragma unroll 1
    for (int j = 0; j < kPack; ++j, place.advance()) {
      if (place.left == 0 && j < count) place = locate(index + j);
      pack.shift(j < count ? at<T>(place.offset) : padding);
    }
    return pack;
  }

  template <class T>
  __device__ void store(int64_t index, int64_t count, PackOf<T> pack) const {
    Place place = locate(index);
    if constexpr (std::is_same_v<T, float>) {
      if (lie_together(place, count)) return floats().store(place.offset, count, pack);
    }
#pragma unroll 1
    for (int j = 0; j < kPack && j < count; ++j, place.advance()) {
      if (place.left == 0) place = locate(index + j);
      set_at(place.offset, pack.shift());
    }
  }

 private:
  /// An element, and how the innermost axis goes on from it.
  struct Place {
    int64_t offset;
    int64_t stride;
    int64_t left;

    __device__ void advance() {
      offset += stride;
      --left;
    }
  };

  void append(int64_t size, int64_t stride) {
    if (size == 1) return;
    if (sizes_[0] == 1 || strides_[0] == size * stride) {
      size *= sizes_[0];
    } else {
      std::copy_backward(sizes_, sizes_ + dims_, sizes_ + dims_ + 1);
      std::copy_backward(strides_, strides_ + dims_, strides_ + dims_ + 1);
      ++dims_;
    }
    sizes_[0] = size;
    strides_[0] = stride;
  }

  __device__ Place locate(int64_t index) const {
    Place place{0, strides_[0], 0};
#pragma unroll 1
    for (int axis = 0; axis < dims_ - 1; ++axis) {
      const int64_t rest = index / sizes_[axis];
      const int64_t coordinate = index - rest * sizes_[axis];
      if (axis == 0) place.left = sizes_[0] - coordinate;
      place.offset += coordinate * strides_[axis];
      index = rest;
    }
    if (dims_ == 1) return {index * strides_[0], strides_[0], sizes_[0] - index};
    place.offset += index * strides_[dims_ - 1];
    return place;
  }

  __device__ bool lie_together(const Place& place, int64_t count) const {
    return is_floating(dtype_) && place.stride == 1 && (place.left >= kPack || place.left >= count);
  }
  __device__ bool has_four_bytes() const {
    return dtype_ == DType::float32 || dtype_ == DType::int32;
  }
  __device__ Floats floats() const { return {address_, dtype_}; }
  template <class Stored>
  __device__ Stored* stored(int64_t offset) const {
    return static_cast<Stored*>(address_) + offset;
  }

  void* address_ = nullptr;
  DType dtype_ = DType::float32;
  // The axes, innermost first, after merging those that one stride can walk.
  int dims_ = 1;
  int64_t sizes_[Shape::kMaxDims] = {1};
  int64_t strides_[Shape::kMaxDims] = {1};
};

}  // namespace lockstep::cuda
