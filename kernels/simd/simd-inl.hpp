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
#include <cstring>

#include "kernels/launch.hpp"
#include "kernels/simd/exact-inl.hpp"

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

/// Sums along memory are kept in 16 lanes on every CPU: element i belongs to lane i % 16.
constexpr int64_t kSumLanes = 16;
constexpr int kSumParts = kSumLanes / kLanes;

/// 16 lanes of sums, in as many vectors as that takes.
class LaneSums {
 public:
  HWY_INLINE LaneSums() {
#pragma GCC unroll 4
    for (Floats& part : parts_) part = splat(0);
  }

  HWY_INLINE Floats& operator[](int part) { return parts_[part]; }

  HWY_INLINE void add(const LaneSums& other) {
#pragma GCC unroll 4
    for (int part = 0; part < kSumParts; ++part) parts_[part] += other.parts_[part];
  }

  /// Adds the upper half of the lanes to the lower, until one is left. A zero is positive.
  HWY_INLINE float total() const {
    float lanes[kSumLanes];
#pragma GCC unroll 4
    for (int part = 0; part < kSumParts; ++part) store(parts_[part], lanes + part * kLanes);
    using Quarter = float __attribute__((vector_size(sizeof(lanes) / 4)));
    Quarter quarters[4];
    std::memcpy(quarters, lanes, sizeof(lanes));
    const Quarter sums = (quarters[0] + quarters[2]) + (quarters[1] + quarters[3]);
    return (sums[0] + sums[2]) + (sums[1] + sums[3]) + 0.0F;
  }

 private:
  Floats parts_[kSumParts];
};

/// As for_each_vector(), but body(i, lanes, part) also learns which part of a LaneSums is its own.
template <class Body>
HWY_INLINE void for_each_part(int64_t count, const Body& body) {
  if constexpr (kLanes == 1) {
    for (int64_t i = 0; i < count; ++i) body(i, 1, i % kSumParts);
  } else {
    int64_t i = 0;
    for (; i + kSumLanes <= count; i += kSumLanes) {
#pragma GCC unroll 4
      for (int part = 0; part < kSumParts; ++part) body(i + part * kLanes, kLanes, part);
    }
#pragma GCC unroll 4
    for (int part = 0; part < kSumParts; ++part, i += kLanes) {
      if (i < count) body(i, std::min(kLanes, count - i), part);
    }
  }
}

/// The sums of term(i, lanes) over the vectors of [0, count), whatever it gives past the end.
template <class Term>
HWY_INLINE LaneSums lane_sums(int64_t count, const Term& term) {
  LaneSums sums;
  for_each_part(count, [&](int64_t i, int64_t lanes, int part) LOCKSTEP_INLINE {
    const Floats values = term(i, lanes);
    sums[part] += lanes == kLanes ? values : hn::IfThenElseZero(first_lanes(lanes), values);
  });
  return sums;
}

template <class Term>
HWY_INLINE float sum_vectors(int64_t count, const Term& term) {
  return lane_sums(count, term).total();
}

/// A zero is positive, whichever lane held it.
HWY_INLINE float max_of_lanes(Floats x) { return hn::GetLane(hn::MaxOfLanes(kFloats, x)) + 0.0F; }

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
