// Vectors for the CPU kernels. A kernel's file is compiled once for each instruction set; see
// gradient_sums.cpp for its frame. A vector may have as few as one lane, and has at most 16.
#if defined(LOCKSTEP_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_SIMD_INL
#undef LOCKSTEP_SIMD_INL
#else
#define LOCKSTEP_SIMD_INL
#endif

#include "kernels/simd/targets.hpp"

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/launch.hpp"

/// Registers `function`, of each instruction set's namespace, as the CPU's `Kernel`. For use in
/// namespace lockstep::kernels, under HWY_ONCE.
#define LOCKSTEP_REGISTER_SIMD(Kernel, function)                                          \
  HWY_EXPORT(function);                                                                   \
  static const Register<Kernel> registered_##function(Device::cpu,                        \
                                                      [](const Kernel& kernel, Stream&) { \
                                                        HWY_DYNAMIC_DISPATCH(function)    \
                                                        (kernel);                         \
                                                      })

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<int32_t> kInts;
constexpr hn::ScalableTag<uint32_t> kWords;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;
using Words = hn::Vec<hn::ScalableTag<uint32_t>>;
using Mask = hn::Mask<hn::ScalableTag<float>>;
constexpr int64_t kLanes = HWY_LANES(float);

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Floats load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Floats values, float* to) { hn::StoreU(values, kFloats, to); }
HWY_INLINE Mask first_lanes(int64_t count) { return hn::FirstN(kFloats, count); }

/// Reads `count` <= kLanes values and no more; the other lanes are zero.
HWY_INLINE Floats load(const float* from, int64_t count) {
  if (count == kLanes) return load(from);
#if HWY_TARGET <= HWY_AVX2 && !HWY_MEM_OPS_MIGHT_FAULT
  return hn::MaskedLoad(first_lanes(count), kFloats, from);
#else
  float lanes[kLanes] = {};
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i] : 0;
  return load(lanes);
#endif
}

HWY_INLINE void store(Floats values, float* to, int64_t count) {
  if (count == kLanes) return store(values, to);
#if HWY_TARGET <= HWY_AVX2 && !HWY_MEM_OPS_MIGHT_FAULT
  hn::BlendedStore(values, first_lanes(count), kFloats, to);
#else
  float lanes[kLanes];
  store(values, lanes);
  for (int64_t i = 0; i < kLanes && i < count; ++i) to[i] = lanes[i];
#endif
}

/// Calls body(i, lanes) for each vector of [0, count), so that the tail shares the body's
/// arithmetic. Mark the lambda LOCKSTEP_INLINE, and whole vectors pay nothing for the tail.
#define LOCKSTEP_INLINE __attribute__((always_inline))
template <class Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, kLanes);
  if (kLanes > 1 && i < count) body(i, count - i);
}

HWY_INLINE float sum_of_lanes(Floats x) { return hn::GetLane(hn::SumOfLanes(kFloats, x)); }
HWY_INLINE float max_of_lanes(Floats x) { return hn::GetLane(hn::MaxOfLanes(kFloats, x)); }

/// a * b + c with one rounding on every CPU. hn::MulAdd rounds twice where FMA is missing.
HWY_INLINE Floats exact_fma(Floats a, Floats b, Floats c) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  float lanes[3][kLanes];
  store(a, lanes[0]);
  store(b, lanes[1]);
  store(c, lanes[2]);
  for (int64_t i = 0; i < kLanes; ++i) {
    lanes[0][i] = std::fma(lanes[0][i], lanes[1][i], lanes[2][i]);
  }
  return load(lanes[0]);
#else
  return hn::MulAdd(a, b, c);
#endif
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
