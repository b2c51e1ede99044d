// Moves squares between shared memory and a 16-bit matrix whose rows are whole, aligned words.
#pragma once

#include "kernels/cuda/squares.cuh"

namespace lockstep::cuda {

struct Matrix16 {
  uint16_t* values;
  int stride;  // in bytes
  int rows;
  int width;

  /// Of the last two axes. An absent view has no rows.
  static Matrix16 of(const View& view) {
    if (!view) return {};
    return {view.data<uint16_t>(), static_cast<int>(2 * view.strides[-2]),
            static_cast<int>(view.shape[-2]), static_cast<int>(view.shape[-1])};
  }

  __device__ bool has(int row, int column) const { return row < rows && column < width; }
  __device__ uint4* word(int row, int column) const {
    return reinterpret_cast<uint4*>(reinterpret_cast<char*>(values + column) +
                                    int64_t{row} * stride);
  }

  /// Starts to copy 64 rows, with zeros for what lies outside. kSharers threads take part.
  template <int kSharers, int kWide>
  __device__ __forceinline__ void fetch(Square (&to)[kWide], int band) const {
    const int own_row = static_cast<int>(threadIdx.x % kSharers / kInWord);
    const int own_word = static_cast<int>(threadIdx.x % kInWord);
#pragma unroll
    for (int part = 0; part < kWide; ++part) {
      const int column = part * kSquare + own_word * kInWord;
#pragma unroll
      for (int first = 0; first < kSquare; first += kSharers / kInWord) {
        const int row = band * kSquare + first + own_row;
        start_copy(to[part].word(own_row, own_word) + first * kInWord, word(row, column),
                   has(row, column));
      }
    }
  }

  /// Writes the square with this corner. It passes through the warp's own rows of `via`, to leave
  /// in whole lines.
  __device__ __forceinline__ void write(const Rounded& square, Square& via, int top,
                                        int left) const {
    put_in(via, square);
    __syncwarp();
    const int column = left + lane() % kInWord * kInWord;
#pragma unroll
    for (int first = 0; first < 16; first += kWarp / kInWord) {
      const int row = Sums::row(0) / 16 * 16 + first + lane() / kInWord;
      const uint4 value = *via.word(row, lane() % kInWord);
      if (has(top + row, column)) *word(top + row, column) = value;
    }
    __syncwarp();
  }

  /// Writes a crew's band of sums, times a factor for each of the thread's rows.
  template <class Half, int kWide>
  __device__ __forceinline__ void store(Sums (&sums)[kWide], const float (&factors)[2], int band,
                                        Square (&via)[kWide]) const {
#pragma unroll
    for (int part = 0; part < kWide; ++part) {
      for_each_sum([&](int i) { sums[part][i] *= factors[Sums::half(i)]; });
      write(rounded<Half>(sums[part]), via[part], band * kSquare, part * kSquare);
    }
  }
};

}  // namespace lockstep::cuda
