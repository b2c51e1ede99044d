// Whole vectors of the 16-bit types, loaded as fp32.
#if defined(LOCKSTEP_HALF_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_HALF_INL
#undef LOCKSTEP_HALF_INL
#else
#define LOCKSTEP_HALF_INL
#endif

#include "kernels/simd/simd-inl.hpp"
#include "runtime/half.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {

constexpr hn::Rebind<uint16_t, hn::ScalableTag<float>> kHalfWords;
constexpr hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> kHalves;
// Highway's emulation of fp16 neither rounds to the nearest nor knows infinity.
constexpr bool kNativeFloat16 = HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

HWY_INLINE Floats load(const BFloat16* from) {
  const auto bits = hn::LoadU(kHalfWords, reinterpret_cast<const uint16_t*>(from));
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kWords, bits)));
}

/// Only with kNativeFloat16.
HWY_INLINE Floats load(const Float16* from) {
  return hn::PromoteTo(kFloats, hn::LoadU(kHalves, reinterpret_cast<const hwy::float16_t*>(from)));
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
