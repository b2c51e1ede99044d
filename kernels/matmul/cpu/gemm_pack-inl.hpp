// Copies a block of an operand into the fp32 layout that the tiles read.
#if defined(LOCKSTEP_GEMM_PACK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_GEMM_PACK_INL
#undef LOCKSTEP_GEMM_PACK_INL
#else
#define LOCKSTEP_GEMM_PACK_INL
#endif

#include "kernels/matmul/cpu/gemm.hpp"
#include "kernels/simd/half-inl.hpp"
#include "kernels/simd/rows.hpp"
#include "kernels/simd/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {

/// A matrix cut into row-major panels of `width` columns, a multiple of kLanes. The last vector of
/// each row is padded with zeros.
struct Panels {
  float* data;
  int64_t rows;
  int64_t width;

  float* column(int64_t index) const { return data + index / width * rows * width + index % width; }
};

/// One row of any type and stride.
inline void read_floats(const cpu::Matrix& from, int64_t count, float* to) {
  if (from.column_stride == 1) return to_floats(from.data, from.dtype, to, count);
  for (int64_t i = 0; i < count; ++i) to_floats(from.from(0, i).data, from.dtype, to + i, 1);
}

/// Copies whole vectors from dense rows. It takes a few rows at a time, so that memory is read in
/// long runs and the loops stay simple.
template <class Element>
void pack_vectors(const cpu::Matrix& from, int64_t columns, const Panels to) {
  constexpr int64_t kRows = 8;
  const int64_t stride = from.row_stride;
  for (int64_t top = 0; top < to.rows; top += kRows) {
    const int64_t rows = std::min(kRows, to.rows - top);
    const Element* source = static_cast<const Element*>(from.data) + top * stride;
    float* panel = to.data + top * to.width;
    for (int64_t first = 0; first < columns; first += to.width, panel += to.rows * to.width) {
      const int64_t count = std::min(to.width, columns - first);
      for (int64_t i = 0; i < count; i += kLanes, source += kLanes) {
#pragma GCC unroll 8
        for (int64_t row = 0; row < kRows; ++row) {
          if (row == rows) break;
          __builtin_prefetch(source + (row + kRows) * stride, 0, 2);
          store(load(source + row * stride), panel + row * to.width + i);
        }
      }
    }
  }
}

inline void pack_rows(const cpu::Matrix& from, int64_t columns, const Panels& to) {
  int64_t done = 0;
  if (from.column_stride == 1 && (from.dtype != DType::float16 || kNativeFloat16)) {
    done = columns / kLanes * kLanes;
    if (from.dtype == DType::float32) pack_vectors<float>(from, done, to);
    if (from.dtype == DType::bfloat16) pack_vectors<BFloat16>(from, done, to);
    if (from.dtype == DType::float16) pack_vectors<Float16>(from, done, to);
  }
  for (; done < columns; done += kLanes) {
    float* target = to.column(done);
    for (int64_t row = 0; row < to.rows; ++row, target += to.width) {
      store(splat(0), target);
      read_floats(from.from(row, done), std::min(kLanes, columns - done), target);
    }
  }
}

/// Transposes kLanes columns of bf16, two rows with each shuffle. Returns how many rows it did.
inline int64_t transpose_bfloat16([[maybe_unused]] const cpu::Matrix& from,
                                  [[maybe_unused]] const Panels to) {
#if HWY_TARGET != HWY_SCALAR
  if (from.column_stride % 2 == 0 && reinterpret_cast<uintptr_t>(from.data) % sizeof(float) == 0) {
    transpose_quads(from.floats(), from.column_stride / 2, to.rows / 2,
                    [&](int64_t i, Floats pairs) LOCKSTEP_INLINE {
                      const Words words = hn::BitCast(kWords, pairs);
                      float* row = to.data + 2 * i * to.width;
                      store(hn::BitCast(kFloats, hn::ShiftLeft<16>(words)), row);
                      store(hn::BitCast(kFloats, hn::And(words, hn::Set(kWords, 0xffff0000U))),
                            row + to.width);
                    });
    return to.rows / 8 * 8;
  }
#endif
  return 0;
}

inline void pack_columns(const cpu::Matrix& from, int64_t columns, const Panels& to) {
  constexpr int64_t kStagedRows = 128;
  HWY_ALIGN float staged[kLanes][kStagedRows];
  for (int64_t first = 0; first < columns; first += kLanes) {
    const int64_t lanes = std::min(kLanes, columns - first);
    float* target = to.column(first);
    if (from.dtype == DType::float32 && lanes == kLanes) {
      transpose_lanes(from.from(0, first).floats(), from.column_stride, to.rows, target, to.width);
      continue;
    }
    for (int64_t lane = lanes; lane < kLanes; ++lane) std::fill_n(staged[lane], kStagedRows, 0.0F);
    const bool is_bfloat16 = from.dtype == DType::bfloat16 && lanes == kLanes;
    const int64_t done =
        is_bfloat16 ? transpose_bfloat16(from.from(0, first), {target, to.rows, to.width}) : 0;
    for (int64_t row = done; row < to.rows; row += kStagedRows) {
      const int64_t count = std::min(kStagedRows, to.rows - row);
      for (int64_t lane = 0; lane < lanes; ++lane) {
        to_floats(from.from(row, first + lane).data, from.dtype, staged[lane], count);
      }
      transpose_lanes(staged[0], kStagedRows, count, target + row * to.width, to.width);
    }
  }
}

/// Copies to.rows × columns elements.
inline void pack(const cpu::Matrix& from, int64_t columns, const Panels& to) {
  if (from.row_stride == 1 && from.column_stride != 1) return pack_columns(from, columns, to);
  pack_rows(from, columns, to);
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
