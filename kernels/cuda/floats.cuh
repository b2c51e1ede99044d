// Floating-point operands whose type is known only at run time. The branch on the type is uniform
// and these kernels are bound by memory, so one kernel serves all three types. Those that count in
// a transformer's step are also compiled for the usual case alone, with the same arithmetic.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/cuda/instructions.cuh"
#include "kernels/cuda/launch.cuh"

namespace lockstep::cuda {

/// As many elements as fill 128 bits in a 16-bit type.
inline constexpr int kPack = 8;

template <class T>
struct PackOf {
  T values[kPack];
  __device__ T& operator[](int i) { return values[i]; }
  __device__ T operator[](int i) const { return values[i]; }

  __device__ static PackOf all(T value) {
    PackOf pack;
#pragma unroll
    for (int j = 0; j < kPack; ++j) pack[j] = value;
    return pack;
  }

  /// Takes the first value out and puts `last` in. A loop that is not unrolled must go through a
  /// pack this way, since a variable index would move it out of the registers.
  __device__ T shift(T last = {}) {
    const T first = values[0];
#pragma unroll
    for (int j = 1; j < kPack; ++j) values[j - 1] = values[j];
    values[kPack - 1] = last;
    return first;
  }
};

using Pack = PackOf<float>;

/// A pack as it is stored. Fetching several before unpacking any keeps their loads in flight
/// together.
using Fetched = PackOf<uint32_t>;

/// The elements at a view's address, read and written as fp32. False for an absent view.
template <bool kUsual>
class FloatsAs {
 public:
  FloatsAs() = default;
  FloatsAs(const View& view) : address_(view.address), dtype_(view.dtype) {}
  __device__ FloatsAs(void* address, DType dtype) : address_(address), dtype_(dtype) {}

  __device__ explicit operator bool() const { return address_ != nullptr; }

  __device__ float operator[](int64_t i) const { return is_wide() ? *wide(i) : widen(*narrow(i)); }

  __device__ void set(int64_t i, float value) const {
    if (is_wide()) {
      *wide(i) = value;
    } else {
      *narrow(i) = shorten(value);
    }
  }

  /// `value` as it would be after a store and a load.
  __device__ float rounded(float value) const { return is_wide() ? value : widen(shorten(value)); }

  /// The first min(count, kPack) elements from `i`, then zeros. A whole, aligned pack moves in
  /// 128-bit words.
  __device__ Fetched fetch(int64_t i, int64_t count) const {
    Fetched words{};
    if (!is_whole(i, count)) {
#pragma unroll
      for (int j = 0; j < kPartial; ++j) {
        if (j < count && is_wide()) words[j] = __float_as_uint(*wide(i + j));
        if (j < count && !is_wide()) words[j / 2] |= uint32_t{*narrow(i + j)} << (j % 2 * 16);
      }
    } else if (is_wide()) {
      const uint4 low = *reinterpret_cast<const uint4*>(wide(i));
      const uint4 high = *reinterpret_cast<const uint4*>(wide(i + 4));
      words = {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    } else {
      const uint4 all = *reinterpret_cast<const uint4*>(narrow(i));
      words = {{all.x, all.y, all.z, all.w}};
    }
    return words;
  }

  __device__ void prefetch(int64_t i) const {
    prefetch_line(static_cast<char*>(address_) + i * (is_wide() ? 4 : 2));
  }

  __device__ Pack unpack(const Fetched& words) const {
    Pack pack;
    if (is_wide()) {
#pragma unroll
      for (int j = 0; j < kPack; ++j) pack[j] = __uint_as_float(words[j]);
    } else if (is_brain()) {
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        pack[j] = __uint_as_float(j % 2 == 0 ? words[j / 2] << 16 : words[j / 2] & 0xffff0000U);
      }
    } else {
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        pack[j] = widen(static_cast<uint16_t>(words[j / 2] >> (j % 2 * 16)));
      }
    }
    return pack;
  }

  __device__ Pack load(int64_t i, int64_t count) const { return unpack(fetch(i, count)); }

  /// With `padding` in place of the zeros.
  __device__ Pack load(int64_t i, int64_t count, float padding) const {
    Pack pack = load(i, count);
    if (count >= kPack) return pack;
#pragma unroll
    for (int j = 0; j < kPack; ++j) pack[j] = j < count ? pack[j] : padding;
    return pack;
  }

  __device__ void store(int64_t i, int64_t count, const Pack& pack) const {
    if (!is_whole(i, count)) {
#pragma unroll
      for (int j = 0; j < kPartial; ++j) {
        if (j < count) set(i + j, pack[j]);
      }
    } else if (is_wide()) {
      *reinterpret_cast<float4*>(wide(i)) = {pack[0], pack[1], pack[2], pack[3]};
      *reinterpret_cast<float4*>(wide(i + 4)) = {pack[4], pack[5], pack[6], pack[7]};
    } else {
      *reinterpret_cast<uint4*>(narrow(i)) = {pair(pack[0], pack[1]), pair(pack[2], pack[3]),
                                              pair(pack[4], pack[5]), pair(pack[6], pack[7])};
    }
  }

  /// Whether element j of a pack exists, where `count` are left.
  static constexpr bool has(int j, int64_t count) { return kUsual ? count > 0 : j < count; }

  __device__ bool is_wide() const { return !kUsual && dtype_ == DType::float32; }

 private:
  static constexpr int kPartial = kUsual ? 0 : kPack;

  __device__ bool is_brain() const { return kUsual || dtype_ == DType::bfloat16; }
  __device__ float* wide(int64_t i) const { return static_cast<float*>(address_) + i; }
  __device__ uint16_t* narrow(int64_t i) const { return static_cast<uint16_t*>(address_) + i; }

  __device__ bool is_whole(int64_t i, int64_t count) const {
    if (kUsual) return count > 0;
    const uintptr_t start = reinterpret_cast<uintptr_t>(address_) + i * (is_wide() ? 4 : 2);
    return count >= kPack && start % sizeof(uint4) == 0;
  }
  __device__ float widen(uint16_t bits) const {
    return is_brain() ? __uint_as_float(uint32_t{bits} << 16)
                      : __half2float(__half(__half_raw{bits}));
  }
  __device__ uint16_t shorten(float value) const {
    return is_brain() ? __nv_bfloat16_raw(__float2bfloat16_rn(value)).x
                      : __half_raw(__float2half_rn(value)).x;
  }
  __device__ uint32_t pair(float low, float high) const {
    if (is_brain()) {
      const __nv_bfloat162_raw both = __floats2bfloat162_rn(low, high);
      return uint32_t{both.x} | uint32_t{both.y} << 16;
    }
    const __half2_raw both = __floats2half2_rn(low, high);
    return uint32_t{both.x} | uint32_t{both.y} << 16;
  }

  void* address_ = nullptr;
  DType dtype_ = DType::float32;
};

using Floats = FloatsAs<false>;

/// The usual case: bf16 in whole, aligned packs.
inline bool is_usual(const View& view) {
  if (!view) return true;
  const auto is_in_packs = [](int64_t count) { return count % kPack == 0; };
  return view.dtype == DType::bfloat16 && reinterpret_cast<uintptr_t>(view.address) % 16 == 0 &&
         view.dim() > 0 && is_in_packs(view.shape[-1]) && view.strides[-1] == 1 &&
         std::all_of(view.strides.begin(), view.strides.end() - 1, is_in_packs);
}

/// Calls body.template operator()<F>() with the kind of Floats that suits all the views.
template <class Body>
void with_floats_for(std::initializer_list<View> views, const Body& body) {
  if (std::ranges::all_of(views, is_usual)) return body.template operator()<FloatsAs<true>>();
  body.template operator()<Floats>();
}

/// For a kernel that loops with for_each_pack.
inline Grid grid_for_packs(int64_t count) { return grid_for(count, kThreads * kPack); }

/// Calls body(first, elements left from there) for this thread's packs of `count` elements.
template <class Body>
__device__ void for_each_pack(int64_t count, Body body) {
  for (int64_t i = thread_in_grid() * kPack; i < count; i += threads_in_grid() * kPack) {
    body(i, count - i);
  }
}

}  // namespace lockstep::cuda
