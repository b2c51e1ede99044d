#include "kernels/simd/rows.hpp"

#include <cstring>

#include "kernels/simd/targets.hpp"
#include "runtime/half.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/half-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {

void widen(const void* from, DType dtype, float* to, int64_t count) {
  int64_t i = 0;
  if (dtype == DType::bfloat16) {
    for (; i + kLanes <= count; i += kLanes) {
      store(load(static_cast<const BFloat16*>(from) + i), to + i);
    }
    for (; i < count; ++i) to[i] = static_cast<float>(static_cast<const BFloat16*>(from)[i]);
  } else {
    for (; kNativeFloat16 && i + kLanes <= count; i += kLanes) {
      store(load(static_cast<const Float16*>(from) + i), to + i);
    }
    for (; i < count; ++i) to[i] = static_cast<float>(static_cast<const Float16*>(from)[i]);
  }
}

void narrow(const float* from, void* to, DType dtype, int64_t count) {
  int64_t i = 0;
  if (dtype == DType::bfloat16) {
#if HWY_TARGET != HWY_SCALAR
    constexpr hn::ScalableTag<uint16_t> kShorts;
    const auto rounded = [&](int64_t first) LOCKSTEP_INLINE {
      const Floats x = load(from + first);
      const Words bits = hn::BitCast(kWords, hn::IfThenElse(hn::IsNaN(x), splat(NAN), x));
      const Words odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
      return hn::BitCast(kShorts, bits + odd + hn::Set(kWords, 0x7fff));
    };
    for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
      hn::StoreU(hn::ConcatOdd(kShorts, rounded(i + kLanes), rounded(i)), kShorts,
                 static_cast<uint16_t*>(to) + i);
    }
    if (i + kLanes <= count) {
      const auto twice = hn::ConcatOdd(kShorts, rounded(i), rounded(i));
      hn::StoreU(hn::LowerHalf(kHalfWords, twice), kHalfWords, static_cast<uint16_t*>(to) + i);
      i += kLanes;
    }
#endif
    for (; i < count; ++i) static_cast<BFloat16*>(to)[i] = BFloat16(from[i]);
  } else {
    for (; kNativeFloat16 && i + kLanes <= count; i += kLanes) {
      hn::StoreU(hn::DemoteTo(kHalves, load(from + i)), kHalves,
                 static_cast<hwy::float16_t*>(to) + i);
    }
    for (; i < count; ++i) static_cast<Float16*>(to)[i] = Float16(from[i]);
  }
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {

HWY_EXPORT(widen);
HWY_EXPORT(narrow);

void to_floats(const void* from, DType dtype, float* to, int64_t count) {
  if (dtype != DType::float32) return HWY_DYNAMIC_DISPATCH(widen)(from, dtype, to, count);
  if (count > 0) std::memcpy(to, from, count * sizeof(float));
}

void from_floats(const float* from, void* to, DType dtype, int64_t count) {
  if (dtype != DType::float32) return HWY_DYNAMIC_DISPATCH(narrow)(from, to, dtype, count);
  if (count > 0) std::memcpy(to, from, count * sizeof(float));
}

}  // namespace lockstep::kernels
#endif
