// The product of decoding, whose time goes into reading the weights. They are read once, where they
// lie, and transposed in registers, since a sum's terms must stay in one lane and in order.
#include "kernels/matmul/cpu/gemm_few_rows.hpp"

#include <array>
#include <type_traits>

#include "kernels/matmul/cpu/gemm_serial.hpp"
#include "kernels/simd/flush.hpp"
#include "kernels/simd/rows.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/half.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/cpu/gemm_few_rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/math-inl.hpp"
#include "kernels/simd/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

int64_t multiply_leading_columns(const cpu::Gemm& /*product*/) { return 0; }

#else
namespace {

using cpu::Gemm;

constexpr int64_t kPanel = 2 * kLanes;  // columns
constexpr int64_t kBlock = 256;         // columns whose sums are held at a time
constexpr int kDirectRows = 3;          // that are multiplied while the weights are transposed
constexpr int kTileRows = 6;            // more rows go in tiles of up to so many
/// Each run of `a` is copied with this stride, which is known when compiling and so costs no
/// registers. An odd number of lines spreads the rows over the cache.
constexpr int64_t kStride = 400;

/// Fetches the next panel's weights at the pace at which this one's are used.
struct Prefetch {
  uintptr_t address;
  uintptr_t pace;

  template <int kTimes>
  HWY_INLINE void advance() {
#pragma GCC unroll 8
    for (int i = 0; i < kTimes; ++i, address += pace)
      __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
  }
};

/// One run of the terms of a panel's sums.
struct Run {
  int64_t depth;
  const float* words;  // of the weights: each is one fp32 or two bf16
  int64_t word_stride;
  float* widened;  // [depth, kPanel]: the weights for the tiles
  Prefetch prefetch;
};

/// sum + a × b. In an unrolled loop GCC would move the sums between registers, and spill some.
HWY_INLINE Floats accumulate(Floats sum, Floats a, Floats b) {
#if HWY_TARGET == HWY_AVX2
  auto raw = sum.raw;
  asm("vfmadd231ps %2, %1, %0" : "+x"(raw) : "x"(a.raw), "x"(b.raw));
  return {raw};
#else
  return hn::MulAdd(a, b, sum);
#endif
}

/// sums[kRows, kPanel] = a · weights, for so many terms in each of their words. Without rows, it
/// writes the widened weights instead.
template <int kRows, int kTerms>
void read_weights(Run& run, const float* a, float* sums) {
  Floats held[2][kDirectRows];
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i) held[0][i] = held[1][i] = splat(0);
  const int64_t stride = run.word_stride;
  const float* words = run.words;
  float* widened = run.widened;
  Prefetch prefetch = run.prefetch;
  const auto multiply_half = [&](int half) LOCKSTEP_INLINE {
    const auto add_term = [&](int term, Floats weights) LOCKSTEP_INLINE {
      if (kRows == 0) store(weights, widened + term * kPanel + half * kLanes);
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i)
        held[half][i] = accumulate(held[half][i], splat(a[i * kStride + term]), weights);
    };
    const auto add_word = [&](int word, Floats values) LOCKSTEP_INLINE {
      if (kTerms == 1) return add_term(word, values);
      const Words bits = hn::BitCast(kWords, values);
      add_term(2 * word, hn::BitCast(kFloats, hn::ShiftLeft<16>(bits)));
      add_term(2 * word + 1, hn::BitCast(kFloats, hn::And(bits, hn::Set(kWords, 0xFFFF0000U))));
    };
    const float* from = words + half * kLanes * stride;
    const Floats r0 = load_quads(kFloats, from, stride);
    const Floats r1 = load_quads(kFloats, from + stride, stride);
    const Floats r2 = load_quads(kFloats, from + 2 * stride, stride);
    const Floats r3 = load_quads(kFloats, from + 3 * stride, stride);
    const Floats even_low = hn::InterleaveLower(kFloats, r0, r2);
    const Floats odd_low = hn::InterleaveLower(kFloats, r1, r3);
    const Floats even_high = hn::InterleaveUpper(kFloats, r0, r2);
    const Floats odd_high = hn::InterleaveUpper(kFloats, r1, r3);
    add_word(0, hn::InterleaveLower(kFloats, even_low, odd_low));
    add_word(1, hn::InterleaveUpper(kFloats, even_low, odd_low));
    add_word(2, hn::InterleaveLower(kFloats, even_high, odd_high));
    add_word(3, hn::InterleaveUpper(kFloats, even_high, odd_high));
    // Keeps the compiler from holding all the elements of `a` for the other half.
    asm("" : "+r"(a));
  };
  for (const float* end = words + run.depth / kTerms; words < end; words += 4) {
    prefetch.advance<kPanel / 4>();
    multiply_half(0);
    multiply_half(1);
    a += 4 * kTerms;
    widened += 4 * kTerms * kPanel;
  }
  run.prefetch = prefetch;
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i) {
    store(held[0][i], sums + i * kPanel);
    store(held[1][i], sums + i * kPanel + kLanes);
  }
}

template <int kRows, int kTerms>
void multiply_tile(Run& run, const float* a, float* sums) {
  Floats held[2][kRows];
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) held[0][i] = held[1][i] = splat(0);
  const float* weights = run.widened;
  Prefetch prefetch = run.prefetch;
  for (const float* end = a + run.depth; a < end; a += 4, weights += 4 * kPanel) {
    prefetch.advance<kPanel / 4 / kTerms>();
#pragma GCC unroll 4
    for (int term = 0; term < 4; ++term) {
      const Floats left = load(weights + term * kPanel);
      const Floats right = load(weights + term * kPanel + kLanes);
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i) {
        const Floats element = splat(a[i * kStride + term]);
        held[0][i] = accumulate(held[0][i], element, left);
        held[1][i] = accumulate(held[1][i], element, right);
      }
    }
  }
  run.prefetch = prefetch;
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
    store(held[0][i], sums + i * kPanel);
    store(held[1][i], sums + i * kPanel + kLanes);
  }
}

int64_t tiles_for(int64_t rows) { return rows <= kDirectRows ? 0 : cpu::ceil_div(rows, kTileRows); }

template <int kTerms>
void multiply_run(Run& run, const float* a, int64_t rows, float* sums) {
  static constexpr std::array kDirect{read_weights<1, kTerms>, read_weights<2, kTerms>,
                                      read_weights<3, kTerms>};
  static constexpr std::array kTiles{multiply_tile<3, kTerms>, multiply_tile<4, kTerms>,
                                     multiply_tile<5, kTerms>, multiply_tile<6, kTerms>};
  if (rows <= kDirectRows) return kDirect[rows - 1](run, a, sums);
  read_weights<0, kTerms>(run, a, sums);
  for (int64_t row = 0, tiles = tiles_for(rows); tiles > 0; --tiles) {
    const int64_t count = (rows - row) / tiles;
    kTiles[count - 3](run, a + row * kStride, sums + row * kPanel);
    row += count;
  }
}

struct Buffers {
  float* a;  // [runs, m, kStride]
  float* widened;
  float* run_sums;  // [m, kPanel]
  float* sums;      // [m, kBlock], which start as the addend
  float* bias;      // [kBlock]
};

void sum_block(const Gemm& g, const Buffers& buffers) {
  const FlushSubnormals flush(cpu::flushes_subnormals(g));
  const int64_t size = element_size(g.b.dtype);
  const int64_t length = cpu::run_length(g.k);
  constexpr uintptr_t kLineBytes = 64;
  Run run{.word_stride = g.b.column_stride * size / 4,
          .widened = buffers.widened,
          .prefetch = {.pace = kLineBytes / (1 + tiles_for(g.m))}};
  for (int64_t column = 0; column < g.n; column += kPanel) {
    run.prefetch.address =
        reinterpret_cast<uintptr_t>(g.b.data) + (column + kPanel) * g.b.column_stride * size;
    const float* a = buffers.a;
    for (int64_t start = 0; start < g.k; start += length, a += g.m * kStride) {
      run.depth = std::min(length, g.k - start);
      run.words = g.b.from(start, column).floats();
      (size == 2 ? multiply_run<2> : multiply_run<1>)(run, a, g.m, buffers.run_sums);
      const bool adds_bias = start == 0 && g.bias;
      const bool adds_earlier = start > 0 || g.addend;
      for (int64_t row = 0; row < g.m; ++row) {
        // The output's lines were last used by another core.
        if (start == 0) __builtin_prefetch(g.out.from(row, column).data, 1);
        for (int64_t i = 0; i < kPanel; i += kLanes) {
          float* total = buffers.sums + row * kBlock + column + i;
          Floats sum = load(buffers.run_sums + row * kPanel + i);
          if (adds_bias) sum += load(buffers.bias + column + i);
          store(adds_earlier ? sum + load(total) : sum, total);
        }
      }
    }
  }
}

void multiply_block(const Gemm& g, const Buffers& buffers) {
  if (g.bias) to_floats(g.bias.data, g.bias.dtype, buffers.bias, g.n);
  for (int64_t row = 0; g.addend && row < g.m; ++row)
    to_floats(g.addend.from(row, 0).data, g.addend.dtype, buffers.sums + row * kBlock, g.n);
  sum_block(g, buffers);
  for (int64_t row = 0; row < g.m; ++row) {
    float* sums = buffers.sums + row * kBlock;
    for (int64_t i = 0; g.epilogue == Epilogue::gelu && i < g.n; i += kLanes)
      store(gelu_tanh(load(sums + i)), sums + i);
    from_floats(sums, g.out.from(row, 0).data, g.out.dtype, g.n);
  }
}

}  // namespace

/// Returns how many it has computed.
int64_t multiply_leading_columns(const cpu::Gemm& g) {
  // Only x86 has a mode that flushes exactly as a bf16 product must.
  if (HWY_TARGET > HWY_AVX2 && cpu::flushes_subnormals(g)) return 0;
  const int64_t columns = g.n / kPanel * kPanel;
  const int64_t length = cpu::run_length(g.k);
  if (columns == 0 || length > kStride) return 0;
  const int64_t widened = length * kPanel;
  const int64_t copied = cpu::ceil_div(g.k, length) * g.m * kStride;
  const int64_t floats = widened + copied + g.m * (kPanel + kBlock) + kBlock;
  Buffers buffers{};
  buffers.widened =
      reinterpret_cast<float*>(thread_scratch(cpu::kGemmScratchSlot, floats * sizeof(float)));
  buffers.a = buffers.widened + widened;
  buffers.run_sums = buffers.a + copied;
  buffers.sums = buffers.run_sums + g.m * kPanel;
  buffers.bias = buffers.sums + g.m * kBlock;
  float* copy = buffers.a;
  for (int64_t start = 0; start < g.k; start += length) {
    for (int64_t row = 0; row < g.m; ++row, copy += kStride)
      to_floats(g.a.from(row, start).data, g.a.dtype, copy, std::min(length, g.k - start));
  }
  for (int64_t column = 0; column < columns; column += kBlock)
    multiply_block(cpu::part_of(g, 0, g.m, column, std::min(kBlock, columns - column)), buffers);
  return columns;
}

#endif
}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {

HWY_EXPORT(multiply_leading_columns);

bool cpu::has_few_rows(const Gemm& g) {
  constexpr int64_t kMostRows = 40;
  constexpr int64_t kMostElements = 1 << 19;  // of `a`, which is copied into scratch memory
  const auto has_dense_rows = [](const Matrix& matrix) { return matrix.column_stride == 1; };
  return g.m > 0 && g.m <= kMostRows && g.n >= 8 && g.k > 0 && g.k % 8 == 0 &&
         g.m * g.k <= kMostElements && g.b.row_stride == 1 && g.b.column_stride % 2 == 0 &&
         (g.b.dtype == DType::float32 ||
          (g.b.dtype == DType::bfloat16 && reinterpret_cast<uintptr_t>(g.b.data) % 4 == 0)) &&
         std::ranges::all_of(std::array{g.a, g.out, g.bias, g.addend}, has_dense_rows) &&
         g.alpha == 1 && !g.aux && g.row_sums == nullptr;
}

void cpu::multiply_few_rows(const Gemm& g, int threads) {
  constexpr int64_t kGrain = 32;  // every instruction set's panels divide so many columns
  const auto cut = [&](int part) {
    return std::min(g.n, ceil_div(g.n, kGrain) * part / threads * kGrain);
  };
  parallel_parts(threads, [&](int part) {
    const int64_t end = cut(part + 1);
    int64_t done = cut(part);
    done += HWY_DYNAMIC_DISPATCH(multiply_leading_columns)(part_of(g, 0, g.m, done, end - done));
    if (done < end) gemm_serial(part_of(g, 0, g.m, done, end - done));
  });
}

}  // namespace lockstep::kernels
#endif
