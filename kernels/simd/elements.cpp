#include "kernels/simd/elements.hpp"

#include <algorithm>
#include <type_traits>

#include "kernels/simd/rows.hpp"
#include "runtime/half.hpp"

namespace lockstep::kernels::cpu {
namespace {

/// A stored truth value. Any byte but 0 is true.
enum class Truth : uint8_t {};

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<From, Truth>) {
    return static_cast<To>(value != Truth{});
  } else if constexpr (std::is_same_v<To, Truth>) {
    return static_cast<Truth>(value != 0);
  } else if constexpr (kIsHalf<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (kIsHalf<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_same_v<From, float> && std::is_integral_v<To>) {
    if (value > -0x1p63F && value < 0x1p63F) return static_cast<To>(static_cast<int64_t>(value));
    return static_cast<To>(value > 0 ? INT64_MAX : value < 0 ? INT64_MIN : 0);
  } else {
    return static_cast<To>(value);
  }
}

template <class From, class To>
void convert_run(const From* __restrict from, int64_t from_stride, To* __restrict to,
                 int64_t to_stride, int64_t count) {
  constexpr int kGroup = 16;  // a fixed count, which compilers turn into vector code
  int64_t i = 0;
  if (from_stride == 1 && to_stride == 1) {
    for (; i + kGroup <= count; i += kGroup) {
      for (int j = 0; j < kGroup; ++j) to[i + j] = convert<To>(from[i + j]);
    }
  } else if (from_stride == 0 && to_stride == 1) {
    const To value = convert<To>(*from);
    for (; i + kGroup <= count; i += kGroup) {
      for (int j = 0; j < kGroup; ++j) to[i + j] = value;
    }
  }
  for (; i < count; ++i) to[i * to_stride] = convert<To>(from[i * from_stride]);
}

template <class Visit>
void with_stored_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::boolean:
      return visit(Truth{});
    case DType::uint8:
      return visit(uint8_t{});
    case DType::int32:
      return visit(int32_t{});
    case DType::int64:
      return visit(int64_t{});
    case DType::float16:
      return visit(Float16{});
    case DType::bfloat16:
      return visit(BFloat16{});
    case DType::float32:
      return visit(float{});
  }
}

}  // namespace

template <class T>
void read_run(const void* from, DType dtype, int64_t stride, int64_t count, T* to) {
  if constexpr (std::is_same_v<T, float>) {
    if (stride == 1 && is_floating(dtype)) return to_floats(from, dtype, to, count);
  }
  with_stored_type(dtype, [&]<class Stored>(Stored) {
    convert_run(static_cast<const Stored*>(from), stride, to, 1, count);
  });
}

template <class T>
void write_run(const T* from, int64_t count, void* to, DType dtype, int64_t stride) {
  if constexpr (std::is_same_v<T, float>) {
    if (stride == 1 && is_floating(dtype)) return from_floats(from, to, dtype, count);
  }
  with_stored_type(dtype, [&]<class Stored>(Stored) {
    convert_run(from, 1, static_cast<Stored*>(to), stride, count);
  });
}

Elements::Elements(const View& view)
    : address_(view.data<std::byte>()), dtype_(view.dtype), dims_(1) {
  sizes_[0] = strides_[0] = 1;
  for (int axis = 0; axis < view.dim(); ++axis) append_axis(view.shape[axis], view.strides[axis]);
}

Elements::Elements(const View& view, const Shape& axis_order)
    : address_(view.data<std::byte>()), dtype_(view.dtype), dims_(1) {
  sizes_[0] = strides_[0] = 1;
  for (int64_t axis : axis_order) append_axis(view.shape[axis], view.strides[axis]);
}

void Elements::append_axis(int64_t size, int64_t stride) {
  if (size == 1) return;
  if (sizes_[dims_ - 1] == 1 || strides_[dims_ - 1] == size * stride) {
    sizes_[dims_ - 1] *= size;
  } else {
    sizes_[dims_++] = size;
  }
  strides_[dims_ - 1] = stride;
}

int64_t Elements::offset_of(int64_t index) const {
  int64_t offset = 0;
  for (int axis = dims_ - 1; axis > 0; --axis) {
    offset += index % sizes_[axis] * strides_[axis];
    index /= sizes_[axis];
  }
  return offset + index * strides_[0];
}

template <class Visit>
void Elements::for_each_run(int64_t begin, int64_t count, const Visit& visit) const {
  const int64_t row = sizes_[dims_ - 1];
  for (int64_t done = 0; done < count;) {
    const int64_t column = done == 0 && dims_ > 1 ? begin % row : 0;
    const int64_t length = std::min(count - done, row - column);
    visit(address_ + offset_of(begin + done) * element_size(dtype_), done, length);
    done += length;
  }
}

template <class T>
void Elements::gather(int64_t begin, int64_t count, T* to) const {
  for_each_run(begin, count, [&](const std::byte* run, int64_t done, int64_t length) {
    read_run(run, dtype_, strides_[dims_ - 1], length, to + done);
  });
}

template <class T>
void Elements::scatter(int64_t begin, int64_t count, const T* from) const {
  for_each_run(begin, count, [&](std::byte* run, int64_t done, int64_t length) {
    write_run(from + done, length, run, dtype_, strides_[dims_ - 1]);
  });
}

template void read_run(const void*, DType, int64_t, int64_t, float*);
template void read_run(const void*, DType, int64_t, int64_t, int64_t*);
template void write_run(const float*, int64_t, void*, DType, int64_t);
template void write_run(const int64_t*, int64_t, void*, DType, int64_t);
template void Elements::gather(int64_t, int64_t, float*) const;
template void Elements::gather(int64_t, int64_t, int64_t*) const;
template void Elements::scatter(int64_t, int64_t, const float*) const;
template void Elements::scatter(int64_t, int64_t, const int64_t*) const;

}  // namespace lockstep::kernels::cpu
