// Transposes strips of floats in registers.
#if defined(LOCKSTEP_TRANSPOSE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_TRANSPOSE_INL
#undef LOCKSTEP_TRANSPOSE_INL
#else
#define LOCKSTEP_TRANSPOSE_INL
#endif

#include "kernels/simd/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
/// Four floats from each of the rows 0, 4, 8, ...
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_quads(Tag tag, const float* from, int64_t stride) {
  constexpr int64_t kCount = hn::MaxLanes(Tag());
  if constexpr (kCount == 4) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_quads(half, from + kCount / 2 * stride, stride),
                       load_quads(half, from, stride));
  }
}

/// Calls put(i, vector of from[lane][i]) for each i of the whole fours below `count`. It only moves
/// bits, so `from` may hold other things than floats.
template <class Put>
HWY_INLINE void transpose_quads(const float* from, int64_t stride, int64_t count, const Put& put) {
  for (int64_t i = 0; i + 4 <= count; i += 4) {
    const Floats r0 = load_quads(kFloats, from + i, stride);
    const Floats r1 = load_quads(kFloats, from + stride + i, stride);
    const Floats r2 = load_quads(kFloats, from + 2 * stride + i, stride);
    const Floats r3 = load_quads(kFloats, from + 3 * stride + i, stride);
    const Floats even_low = hn::InterleaveLower(kFloats, r0, r2);
    const Floats odd_low = hn::InterleaveLower(kFloats, r1, r3);
    const Floats even_high = hn::InterleaveUpper(kFloats, r0, r2);
    const Floats odd_high = hn::InterleaveUpper(kFloats, r1, r3);
    put(i, hn::InterleaveLower(kFloats, even_low, odd_low));
    put(i + 1, hn::InterleaveUpper(kFloats, even_low, odd_low));
    put(i + 2, hn::InterleaveLower(kFloats, even_high, odd_high));
    put(i + 3, hn::InterleaveUpper(kFloats, even_high, odd_high));
  }
}
#endif

/// to[i][lane] = from[lane][i], for i below `count`.
inline void transpose_lanes(const float* from, int64_t stride, int64_t count, float* to,
                            int64_t to_stride) {
  int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  transpose_quads(from, stride, count, [&](int64_t row, Floats values) LOCKSTEP_INLINE {
    store(values, to + row * to_stride);
  });
  i = count / 4 * 4;
  if (count % 4 == 0) return;
#endif
  for (; i < count; ++i) {
    for (int64_t lane = 0; lane < kLanes; ++lane)
      to[i * to_stride + lane] = from[lane * stride + i];
  }
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
