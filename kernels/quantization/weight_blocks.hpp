// Quantized weights. A block holds 64 consecutive row-major values: an fp32 scale, and then their
// codes. In nf4 the first of two codes is the high half of a byte. The last block is padded.
#pragma once

#include "kernels/launch.hpp"
#include "lockstep/runtime/quantization.hpp"

namespace lockstep::kernels {

inline constexpr int64_t kWeightBlock = 64;

constexpr int64_t block_bytes(Quantization format) {
  return 4 + (format == Quantization::nf4 ? kWeightBlock / 2 : kWeightBlock);
}
constexpr int64_t blocks_for(int64_t values) { return (values + kWeightBlock - 1) / kWeightBlock; }

/// What nf4's codes stand for, before the scale.
struct NormalLevels {
  float level[16] = {-1.0F,
                     -0.6961928009986877F,
                     -0.5250730514526367F,
                     -0.39491748809814453F,
                     -0.28444138169288635F,
                     -0.18477343022823334F,
                     -0.09105003625154495F,
                     0.0F,
                     0.07958029955625534F,
                     0.16093020141124725F,
                     0.24611230194568634F,
                     0.33791524171829224F,
                     0.44070982933044434F,
                     0.5626170039176941F,
                     0.7229568362236023F,
                     1.0F};
};

/// Whole blocks, in host memory. A value that is not finite makes its whole block so.
void quantize_blocks(Quantization format, const float* values, int64_t count, uint8_t* blocks);
/// The values [first, first + count) of such blocks, on the calling thread.
void expand_blocks(Quantization format, const uint8_t* blocks, int64_t first, int64_t count,
                   void* values, DType dtype);

/// A rectangle of a quantized matrix. Each value is its level times its scale in fp32, rounded to
/// the type of `out`.
struct ExpandWeights {
  static constexpr const char* kName = "expand_weights";
  View blocks;  // uint8, of the whole matrix
  Quantization format;
  int64_t first;    // the rectangle's first element, in the row-major order of the matrix
  int64_t columns;  // of the matrix
  View out;         // a contiguous matrix
};

}  // namespace lockstep::kernels
