// The transforms of F(4, 3): polynomials are evaluated at 0, ±a, ±b and infinity, multiplied there,
// and interpolated. Each lane is a channel.
#if defined(LOCKSTEP_WINOGRAD_TRANSFORMS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_WINOGRAD_TRANSFORMS_INL
#undef LOCKSTEP_WINOGRAD_TRANSFORMS_INL
#else
#define LOCKSTEP_WINOGRAD_TRANSFORMS_INL
#endif

#include "kernels/simd/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace winograd {

constexpr int kSide = 4;  // of a tile of outputs
constexpr int kPoints = 6;
constexpr int kAllPoints = kPoints * kPoints;

// Points near 1 keep rounding errors small, and these have exact powers.
constexpr float kA = 0.625F;
constexpr float kB = 1.5F;
constexpr float kAA = kA * kA;
constexpr float kBB = kB * kB;
constexpr float kScaleZero = 1 / (kAA * kBB);
constexpr float kScaleA = 1 / (2 * kAA * (kAA - kBB));
constexpr float kScaleB = 1 / (2 * kBB * (kBB - kAA));

/// y + factor * x
HWY_INLINE Floats plus(Floats y, float factor, Floats x) { return hn::MulAdd(splat(factor), x, y); }

/// The values at ±point, from the polynomial's even part and its odd part over the point.
HWY_INLINE void at_both_signs(float point, Floats even, Floats odd, Floats* values) {
  values[0] = plus(even, point, odd);
  values[1] = plus(even, -point, odd);
}

struct FromInput {
  static constexpr int kIn = kPoints;
  static constexpr int kOut = kPoints;
  static HWY_INLINE void apply(const Floats* x, Floats* y) {
    y[0] = plus(plus(x[4], -(kAA + kBB), x[2]), kAA * kBB, x[0]);
    at_both_signs(kA, plus(x[4], -kBB, x[2]), plus(x[3], -kBB, x[1]), y + 1);
    at_both_signs(kB, plus(x[4], -kAA, x[2]), plus(x[3], -kAA, x[1]), y + 3);
    y[5] = plus(plus(x[5], -(kAA + kBB), x[3]), kAA * kBB, x[1]);
  }
};

struct FromFilter {
  static constexpr int kIn = 3;
  static constexpr int kOut = kPoints;
  static HWY_INLINE void apply(const Floats* x, Floats* y) {
    y[0] = x[0] * splat(kScaleZero);
    at_both_signs(kA * kScaleA, plus(x[0], kAA, x[2]) * splat(kScaleA), x[1], y + 1);
    at_both_signs(kB * kScaleB, plus(x[0], kBB, x[2]) * splat(kScaleB), x[1], y + 3);
    y[5] = x[2];
  }
};

struct ToOutput {
  static constexpr int kIn = kPoints;
  static constexpr int kOut = kSide;
  static HWY_INLINE void apply(const Floats* x, Floats* y) {
    const Floats even_a = x[1] + x[2];
    const Floats even_b = x[3] + x[4];
    const Floats odd_a = x[1] - x[2];
    const Floats odd_b = x[3] - x[4];
    y[0] = x[0] + even_a + even_b;
    y[1] = plus(odd_a * splat(kA), kB, odd_b);
    y[2] = plus(even_a * splat(kAA), kBB, even_b);
    y[3] = plus(plus(x[5], kA * kAA, odd_a), kB * kBB, odd_b);
  }
};

/// The transpose of ToOutput.
struct FromOutputGrad {
  static constexpr int kIn = kSide;
  static constexpr int kOut = kPoints;
  static HWY_INLINE void apply(const Floats* x, Floats* y) {
    y[0] = x[0];
    at_both_signs(kA, plus(x[0], kAA, x[2]), plus(x[1], kAA, x[3]), y + 1);
    at_both_signs(kB, plus(x[0], kBB, x[2]), plus(x[1], kBB, x[3]), y + 3);
    y[5] = x[3];
  }
};

/// The transpose of FromFilter.
struct ToFilterGrad {
  static constexpr int kIn = kPoints;
  static constexpr int kOut = 3;
  static HWY_INLINE void apply(const Floats* x, Floats* y) {
    const Floats even_a = (x[1] + x[2]) * splat(kScaleA);
    const Floats even_b = (x[3] + x[4]) * splat(kScaleB);
    y[0] = plus(even_a + even_b, kScaleZero, x[0]);
    y[1] = plus((x[1] - x[2]) * splat(kA * kScaleA), kB * kScaleB, x[3] - x[4]);
    y[2] = plus(plus(x[5], kAA, even_a), kBB, even_b);
  }
};

/// Vectors on a square grid in memory.
struct Square {
  float* data;
  int64_t row_stride;
  int64_t column_stride;
};

/// Applies `Transform` down the columns, and then along the rows.
template <class Transform>
HWY_NOINLINE void transform(const Square& from, const Square& to) {
  constexpr int kIn = Transform::kIn;
  constexpr int kOut = Transform::kOut;
  const auto [source, source_rows, source_columns] = from;
  const auto [target, target_rows, target_columns] = to;
  Floats middle[kOut][kIn];
  Floats x[kIn];
  Floats y[kOut];
#pragma GCC unroll 6
  for (int j = 0; j < kIn; ++j) {
#pragma GCC unroll 6
    for (int i = 0; i < kIn; ++i) x[i] = load(source + i * source_rows + j * source_columns);
    Transform::apply(x, y);
#pragma GCC unroll 6
    for (int i = 0; i < kOut; ++i) middle[i][j] = y[i];
  }
#pragma GCC unroll 6
  for (int i = 0; i < kOut; ++i) {
    Transform::apply(middle[i], y);
#pragma GCC unroll 6
    for (int j = 0; j < kOut; ++j) store(y[j], target + i * target_rows + j * target_columns);
  }
}

}  // namespace winograd
}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
