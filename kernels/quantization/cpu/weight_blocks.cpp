#include "kernels/quantization/weight_blocks.hpp"

#include <bit>
#include <cstring>

#include "kernels/simd/rows.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantization/cpu/weight_blocks.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

constexpr NormalLevels kNormal;
constexpr int64_t kLevels = 16;
constexpr int64_t kScaleBytes = sizeof(float);
constexpr int64_t kBlocksAtOnce = 16;
constexpr int64_t kNf4Bytes = block_bytes(Quantization::nf4);
constexpr int64_t kInt8Bytes = block_bytes(Quantization::int8);

HWY_INLINE float scale_of(const uint8_t* block) {
  float scale = 0;
  std::memcpy(&scale, block, kScaleBytes);
  return scale;
}

/// By their bits, among which a NaN is the largest.
HWY_INLINE float largest_magnitude(const float* values) {
  int32_t words[kWeightBlock];
  std::memcpy(words, values, sizeof words);
  int32_t most = 0;
  for (const int32_t word : words) most = std::max(most, word & 0x7fffffff);
  return std::bit_cast<float>(most);
}

void quantize_block(Quantization format, const float* values, uint8_t* block) {
  const float largest = largest_magnitude(values);
  const bool is_nf4 = format == Quantization::nf4;
  const float scale = is_nf4 ? largest : largest / 127;
  std::memcpy(block, &scale, kScaleBytes);
  uint8_t* codes = block + kScaleBytes;
  if (!std::isfinite(largest)) {
    std::memset(codes, 0, block_bytes(format) - kScaleBytes);
    return;
  }
  const Floats inverse = splat(1 / std::max(scale, 0x1p-126F));
  int32_t chosen[kWeightBlock];
  for (int64_t i = 0; i < kWeightBlock; i += kLanes) {
    const Floats x = load(values + i) * inverse;
    Floats code = is_nf4 ? splat(0) : hn::Round(x);
    for (int64_t j = 1; is_nf4 && j < kLevels; ++j) {
      const float middle = (kNormal.level[j - 1] + kNormal.level[j]) / 2;
      code = code + hn::IfThenElseZero(x > splat(middle), splat(1));
    }
    hn::StoreU(hn::ConvertTo(kInts, code), kInts, chosen + i);
  }
  if (is_nf4) {
    for (int64_t i = 0; i < kWeightBlock / 2; ++i)
      codes[i] = static_cast<uint8_t>(chosen[2 * i] << 4 | chosen[2 * i + 1]);
  } else {
    for (int64_t i = 0; i < kWeightBlock; ++i) codes[i] = static_cast<uint8_t>(chosen[i]);
  }
}

template <class Value>
HWY_INLINE void look_up(const uint8_t* codes, const Value* table, Value* out) {
  for (int64_t i = 0; i < kWeightBlock / 2; ++i) {
    const uint8_t pair = codes[i];
    out[2 * i] = table[pair >> 4];
    out[2 * i + 1] = table[pair & 15];
  }
}

#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
/// The low bytes of a table of 16-bit values fill one register, and the high bytes another.
HWY_INLINE void look_up(const uint8_t* codes, const uint16_t* table, uint16_t* out) {
  constexpr hn::Full128<uint8_t> kBytes;
  const auto* entries = reinterpret_cast<const uint8_t*>(table);
  const auto first = hn::LoadU(kBytes, entries);
  const auto second = hn::LoadU(kBytes, entries + 16);
  const auto low = hn::ConcatEven(kBytes, second, first);
  const auto high = hn::ConcatOdd(kBytes, second, first);
  auto* to = reinterpret_cast<uint8_t*>(out);
  for (int64_t i = 0; i < kWeightBlock / 2; i += 16) {
    const auto pairs = hn::LoadU(kBytes, codes + i);
    const auto even = hn::ShiftRight<4>(pairs);
    const auto odd = pairs & hn::Set(kBytes, 15);
    const auto front = hn::InterleaveLower(kBytes, even, odd);
    const auto back = hn::InterleaveUpper(kBytes, even, odd);
    hn::StoreInterleaved2(hn::TableLookupBytes(low, front), hn::TableLookupBytes(high, front),
                          kBytes, to + 4 * i);
    hn::StoreInterleaved2(hn::TableLookupBytes(low, back), hn::TableLookupBytes(high, back), kBytes,
                          to + 4 * i + 32);
  }
}
#endif

/// A block has only 16 different values, so those are computed and rounded, and then looked up.
void expand_nf4(const uint8_t* blocks, int64_t count, void* out, DType dtype) {
  float tables[kBlocksAtOnce * kLevels];
  for (int64_t b = 0; b < count; ++b) {
    const Floats scale = splat(scale_of(blocks + b * kNf4Bytes));
    for (int64_t i = 0; i < kLevels; i += kLanes)
      store(load(kNormal.level + i) * scale, tables + b * kLevels + i);
  }
  uint16_t narrow[kBlocksAtOnce * kLevels];
  if (dtype != DType::float32) from_floats(tables, narrow, dtype, count * kLevels);
  for (int64_t b = 0; b < count; ++b) {
    const uint8_t* codes = blocks + b * kNf4Bytes + kScaleBytes;
    if (dtype == DType::float32) {
      look_up(codes, tables + b * kLevels, static_cast<float*>(out) + b * kWeightBlock);
    } else {
      look_up(codes, narrow + b * kLevels, static_cast<uint16_t*>(out) + b * kWeightBlock);
    }
  }
}

void expand_int8(const uint8_t* blocks, int64_t count, void* out, DType dtype) {
  constexpr hn::Rebind<int8_t, hn::ScalableTag<float>> kCodes;
  float wide[kBlocksAtOnce * kWeightBlock];
  float* values = dtype == DType::float32 ? static_cast<float*>(out) : wide;
  for (int64_t b = 0; b < count; ++b) {
    const uint8_t* block = blocks + b * kInt8Bytes;
    const Floats scale = splat(scale_of(block));
    const auto* codes = reinterpret_cast<const int8_t*>(block + kScaleBytes);
    for (int64_t i = 0; i < kWeightBlock; i += kLanes) {
      const Ints levels = hn::PromoteTo(kInts, hn::LoadU(kCodes, codes + i));
      store(hn::ConvertTo(kFloats, levels) * scale, values + b * kWeightBlock + i);
    }
  }
  if (values != out) from_floats(values, out, dtype, count * kWeightBlock);
}

}  // namespace

void quantize_run(Quantization format, const float* values, int64_t count, uint8_t* blocks) {
  for (int64_t b = 0; b < count; ++b)
    quantize_block(format, values + b * kWeightBlock, blocks + b * block_bytes(format));
}

void expand_run(Quantization format, const uint8_t* blocks, int64_t first, int64_t count,
                void* values, DType dtype) {
  const auto expand = format == Quantization::nf4 ? expand_nf4 : expand_int8;
  const int64_t size = element_size(dtype);
  auto* to = static_cast<std::byte*>(values);
  for (int64_t done = 0; count > 0; first += done, count -= done, to += done * size) {
    const uint8_t* block = blocks + first / kWeightBlock * block_bytes(format);
    const int64_t skipped = first % kWeightBlock;
    if (skipped == 0 && count >= kWeightBlock) {
      done = std::min(count / kWeightBlock, kBlocksAtOnce) * kWeightBlock;
      expand(block, done / kWeightBlock, to, dtype);
    } else {
      alignas(float) std::byte whole[kWeightBlock * sizeof(float)];
      expand(block, 1, whole, dtype);
      done = std::min(count, kWeightBlock - skipped);
      std::memcpy(to, whole + skipped * size, done * size);
    }
  }
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {

HWY_EXPORT(quantize_run);
HWY_EXPORT(expand_run);

void quantize_blocks(Quantization format, const float* values, int64_t count, uint8_t* blocks) {
  parallel_for(count, 256, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(quantize_run)
    (format, values + begin * kWeightBlock, end - begin, blocks + begin * block_bytes(format));
  });
}

void expand_blocks(Quantization format, const uint8_t* blocks, int64_t first, int64_t count,
                   void* values, DType dtype) {
  HWY_DYNAMIC_DISPATCH(expand_run)(format, blocks, first, count, values, dtype);
}

namespace {

void expand_weights(const ExpandWeights& k, Stream& /*stream*/) {
  constexpr int64_t kGrain = 1 << 15;
  const int64_t width = k.out.shape[1];
  parallel_for(k.out.shape[0], kGrain / (width + 1) + 1, [&](int64_t begin, int64_t end) {
    const int64_t rows = width == k.columns ? end - begin : 1;  // whole rows are one run
    for (int64_t row = begin; row < end; row += rows) {
      expand_blocks(k.format, k.blocks.data<uint8_t>(), k.first + row * k.columns, rows * width,
                    element_address(k.out, row * width), k.out.dtype);
    }
  });
}

const Register<ExpandWeights> registered_expand_weights(Device::cpu, expand_weights);

}  // namespace
}  // namespace lockstep::kernels
#endif
