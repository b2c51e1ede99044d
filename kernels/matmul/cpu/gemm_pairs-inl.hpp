// PairKernels in the compiler's own vectors, with the instruction as a parameter. So a test on any
// CPU runs this very code, with a scalar model in the instruction's place.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "kernels/matmul/cpu/gemm_pairs.hpp"

namespace lockstep::kernels::cpu {

/// Sums Instruction::add_products(Sums, Pairs, Pairs) is VDPBF16PS.
template <class Instruction>
class PairKernelsOf {
 public:
  using Sums = Instruction::Sums;      // 16 floats
  using Pairs = Instruction::Pairs;    // 16 words
  using Halves = Instruction::Halves;  // 16 elements

  static constexpr PairKernels kernels() { return {pack_a, pack_b, tile_function}; }

 private:
  static constexpr int64_t kLanes = PairKernels::kLanes;
  static constexpr int64_t kColumns = PairKernels::kColumns;
  // An odd depth ends with -0 × 0, which changes no sum, not even a zero's sign.
  static constexpr uint16_t kPaddingOfA = 0x8000;
  static constexpr uint16_t kPaddingOfB = 0;

  template <class Vector>
  static Vector load(const void* from) {
    Vector values;
    std::memcpy(&values, from, sizeof(values));
    return values;
  }

  template <class Vector>
  static void store(const Vector& values, float* to) {
    std::memcpy(to, &values, sizeof(values));
  }

  /// Reads no more than `count` elements.
  template <class Vector>
  static Vector load_padded(const uint16_t* from, int64_t count, uint16_t padding) {
    constexpr int64_t kWhole = sizeof(Vector) / sizeof(uint16_t);
    if (count >= kWhole) [[likely]]
      return load<Vector>(from);
    uint16_t padded[kWhole];
    std::fill_n(padded, kWhole, padding);
    std::copy_n(from, count, padded);
    return load<Vector>(padded);
  }

  /// 16 pairs from a run along k.
  static Pairs pairs_along(const uint16_t* from, int64_t count, uint16_t padding) {
    const auto words = load_padded<Pairs>(from, count, padding);
    return words << 16 | words >> 16;
  }

  /// to[pair, :count] = the rows 2 × pair and 2 × pair + 1 of `from`, in whole vectors.
  static void interleave_rows(const uint16_t* from, int64_t stride, int64_t depth, int64_t count,
                              uint16_t padding, float* to, int64_t width) {
    for (int64_t k = 0; k < depth; k += 2, to += width) {
      for (int64_t i = 0; i < count; i += kLanes) {
        const auto row = [&](int64_t index) {
          const auto halves = load_padded<Halves>(from + index * stride + i, count - i, 0);
          return __builtin_convertvector(halves, Pairs);
        };
        store(row(k) << 16 | (k + 1 < depth ? row(k + 1) : Pairs{} + uint32_t{padding}), to + i);
      }
    }
  }

  /// Interleaving the two halves of the rows, four times over, transposes 16 × 16 words.
  static void transpose(Pairs (&rows)[kLanes]) {
#pragma GCC unroll 4
    for (int round = 0; round < 4; ++round) {
      Pairs mixed[kLanes];
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) {
        mixed[2 * i] = __builtin_shufflevector(rows[i], rows[i + 8], 0, 16, 1, 17, 2, 18, 3, 19, 4,
                                               20, 5, 21, 6, 22, 7, 23);
        mixed[2 * i + 1] = __builtin_shufflevector(rows[i], rows[i + 8], 8, 24, 9, 25, 10, 26, 11,
                                                   27, 12, 28, 13, 29, 14, 30, 15, 31);
      }
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
    }
  }

  static Strip pack_a(const Matrix& a, int64_t rows, int64_t depth, float* buffer) {
    const auto* from = static_cast<const uint16_t*>(a.data);
    if (a.column_stride != 1) {
      interleave_rows(from, a.column_stride, depth, rows, kPaddingOfA, buffer, kStripRows);
      return {{buffer, 1, kStripRows}, 1};
    }
    const int64_t width = PairKernels::floats_for(depth);
    for (int64_t row = 0; row < rows; ++row, from += a.row_stride) {
      for (int64_t k = 0; k < depth; k += 2 * kLanes) {
        store(pairs_along(from + k, depth - k, kPaddingOfA), buffer + row * width + k / 2);
      }
    }
    return {{buffer, width, 1}, width};
  }

  static void pack_b(const Matrix& b, int64_t depth, int64_t columns, float* buffer) {
    const auto* from = static_cast<const uint16_t*>(b.data);
    const int64_t height = PairKernels::floats_for(depth);
    if (b.column_stride == 1) {
      constexpr int64_t kRowsTogether = 16;  // across all panels, so that memory is read in runs
      for (int64_t k = 0; k < depth; k += kRowsTogether) {
        for (int64_t first = 0; first < columns; first += kColumns) {
          interleave_rows(from + k * b.row_stride + first, b.row_stride,
                          std::min(kRowsTogether, depth - k), std::min(kColumns, columns - first),
                          kPaddingOfB, buffer + first * height + k / 2 * kColumns, kColumns);
        }
      }
      return;
    }
    for (int64_t first = 0; first < columns; first += kLanes) {
      float* to = buffer + first / kColumns * kColumns * height + first % kColumns;
      for (int64_t k = 0; k < depth; k += 2 * kLanes) {
        Pairs square[kLanes];
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) {
          const int64_t column = std::min(first + i, columns - 1);
          square[i] = pairs_along(from + column * b.column_stride + k, depth - k, kPaddingOfB);
        }
        transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) store(square[i], to + (k / 2 + i) * kColumns);
      }
    }
  }

  template <int kRows, int kVectors>
  static void multiply(Tile& tile) {
    constexpr int kSums = kRows * kVectors;
    constexpr int64_t kStepsPerFetch = 8;
    Sums sums[kSums];
#pragma GCC unroll 24
    for (int i = 0; i < kSums; ++i) sums[i] = Sums{};
    const float* a = tile.a;
    const float* b = tile.b;
    const int64_t a_row_stride = tile.a_row_stride;
    const int64_t a_step = tile.a_step;
    for (int64_t done = 0; done < tile.depth; done += kStepsPerFetch) {
      tile.prefetch(done / kStepsPerFetch, kRows, kVectors);
      int64_t steps = std::min(kStepsPerFetch, tile.depth - done);
      do {
#pragma GCC unroll 24
        for (int i = 0; i < kSums; ++i) {
          sums[i] = Instruction::add_products(
              sums[i], Pairs{} + load<uint32_t>(a + i / kVectors * a_row_stride),
              load<Pairs>(b + i % kVectors * kLanes));
        }
        a += a_step;
        b += kColumns;
      } while (--steps > 0);
    }
    const Tile t = tile;  // which no store can change
#pragma GCC unroll 24
    for (int i = 0; i < kSums; ++i) {
      const int64_t row = i / kVectors;
      const int64_t column = i % kVectors * kLanes;
      Sums sum = sums[i] * t.alpha;
      if (t.bias != nullptr) sum += load<Sums>(t.bias + column);
      if (t.addend != nullptr) sum += load<Sums>(t.addend + row * t.addend_stride + column);
      store(sum, t.out + row * t.out_stride + column);
    }
  }

  template <int... kIndex>
  static TileFunction one_of(std::integer_sequence<int, kIndex...> /*indices*/, int64_t index) {
    constexpr int kVectors = PairKernels::kVectors;
    static constexpr TileFunction kFunctions[] = {
        multiply<kIndex / kVectors + 1, kIndex % kVectors + 1>...};
    return kFunctions[index];
  }

  static TileFunction tile_function(int64_t rows, int64_t vectors) {
    return one_of(std::make_integer_sequence<int, kTileRows * PairKernels::kVectors>(),
                  (rows - 1) * PairKernels::kVectors + vectors - 1);
  }
};

}  // namespace lockstep::kernels::cpu
