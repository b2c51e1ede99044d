// runtime/philox.hpp on vectors, with the same values.
#if defined(LOCKSTEP_RANDOM_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_RANDOM_INL
#undef LOCKSTEP_RANDOM_INL
#else
#define LOCKSTEP_RANDOM_INL
#endif

#include "kernels/simd/simd-inl.hpp"
#include "runtime/philox.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {

struct WideProduct {
  Words high, low;
};

HWY_INLINE WideProduct multiply_wide(Words x, uint32_t factor) {
#if HWY_TARGET == HWY_SCALAR
  const uint64_t product = uint64_t{hn::GetLane(x)} * factor;
  return {hn::Set(kWords, static_cast<uint32_t>(product >> 32)),
          hn::Set(kWords, static_cast<uint32_t>(product))};
#else
  const Words factors = hn::Set(kWords, factor);
  const Words even = hn::BitCast(kWords, hn::MulEven(x, factors));
  const Words odd = hn::BitCast(kWords, hn::MulEven(hn::Shuffle2301(x), factors));
  return {hn::OddEven(odd, hn::Shuffle2301(even)), hn::OddEven(hn::Shuffle2301(odd), even)};
#endif
}

/// philox() in each lane, in place.
HWY_INLINE void philox_lanes(Words key_low, Words key_high, Words (&counter)[4]) {
#pragma GCC unroll 10
  for (int round = 0; round < 10; ++round) {
    const WideProduct a = multiply_wide(counter[0], 0xD2511F53U);
    const WideProduct b = multiply_wide(counter[2], 0xCD9E8D57U);
    counter[0] = hn::Xor(hn::Xor(b.high, counter[1]), key_low);
    counter[1] = b.low;
    counter[2] = hn::Xor(hn::Xor(a.high, counter[3]), key_high);
    counter[3] = a.low;
    key_low = key_low + hn::Set(kWords, 0x9E3779B9U);
    key_high = key_high + hn::Set(kWords, 0xBB67AE85U);
  }
}

HWY_INLINE Floats to_unit_interval(Words words) {
  return hn::ConvertTo(kFloats, hn::BitCast(kInts, hn::ShiftRight<8>(words))) * splat(0x1p-24F);
}

constexpr int64_t kRandomRun = 64;

/// uniforms[i] = to_unit_interval(random_word(row, column + i)) for i below kRandomRun, of which
/// `column` is a multiple.
HWY_INLINE void random_uniforms(uint64_t row, uint64_t column, float* uniforms) {
  for (int64_t lane = 0; lane < 16; lane += kLanes) {
    const uint64_t block = column / 4 + lane;
    Words words[4] = {hn::Iota(kWords, 0) + hn::Set(kWords, static_cast<uint32_t>(block)),
                      hn::Set(kWords, static_cast<uint32_t>(block >> 32)), hn::Zero(kWords),
                      hn::Zero(kWords)};
    philox_lanes(hn::Set(kWords, static_cast<uint32_t>(row)),
                 hn::Set(kWords, static_cast<uint32_t>(row >> 32)), words);
    for (int w = 0; w < 4; ++w) store(to_unit_interval(words[w]), uniforms + 16 * w + lane);
  }
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
