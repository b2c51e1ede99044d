// Plain loops over whole blocks, which the compiler turns into each instruction set's vectors.
#include "kernels/quantization/state_blocks.hpp"

#include <cstring>

#include "kernels/simd/targets.hpp"
#include "runtime/philox.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantization/cpu/state_blocks.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kGrain = 64 * kStateBlock;

void pack_block(const PackState& k, int64_t first, int64_t count) {
  uint32_t words[kStateBlock];
  std::memcpy(words, k.values.data<float>() + first, count * sizeof(float));
  std::fill(words + count, words + kStateBlock, 0);
  const auto key = static_cast<uint32_t>(mix(k.key, k.first + first));
  if (!k.scales) {
    uint16_t halves[kStateBlock];
    for (uint32_t i = 0; i < kStateBlock; ++i)
      halves[i] = state_code::to_bf16(words[i], state_code::noise(key, i));
    std::memcpy(k.codes.data<uint16_t>() + first, halves, count * sizeof(uint16_t));
    return;
  }
  uint32_t largest = 0;
  uint32_t has_sign = 0;
  for (const uint32_t word : words) {
    const uint32_t magnitude = state_code::magnitude(word);
    largest = magnitude > largest ? magnitude : largest;
    has_sign |= state_code::is_negative(word);
  }
  const int32_t scale = state_code::scale_for(largest, has_sign);
  uint8_t bytes[kStateBlock];
  for (uint32_t i = 0; i < kStateBlock; ++i)
    bytes[i] = state_code::to_byte(words[i], state_code::noise(key, i), scale);
  k.scales.data<int32_t>()[first / kStateBlock] = scale;
  std::memcpy(k.codes.data<uint8_t>() + first, bytes, count);
}

void unpack_block(const UnpackState& k, int64_t first, int64_t count) {
  uint8_t bytes[kStateBlock] = {};
  std::memcpy(bytes, k.codes.data<uint8_t>() + first, count);
  const int32_t scale = k.scales.data<int32_t>()[first / kStateBlock];
  uint32_t words[kStateBlock];
  for (int64_t i = 0; i < kStateBlock; ++i) words[i] = state_code::from_byte(bytes[i], scale);
  std::memcpy(k.values.data<float>() + first, words, count * sizeof(float));
}

void pack_state(const PackState& k) {
  parallel_for(k.values.numel(), kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += kStateBlock)
      pack_block(k, i, std::min(kStateBlock, end - i));
  });
}

void unpack_state(const UnpackState& k) {
  parallel_for(k.values.numel(), kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += kStateBlock)
      unpack_block(k, i, std::min(kStateBlock, end - i));
  });
}

}  // namespace
}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
LOCKSTEP_REGISTER_SIMD(PackState, pack_state);
LOCKSTEP_REGISTER_SIMD(UnpackState, unpack_state);
}  // namespace lockstep::kernels
#endif
