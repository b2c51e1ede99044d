// The 16-bit floating-point types as storage. Arithmetic is done in fp32; conversion rounds to
// the nearest, ties to even.
#pragma once

#include <bit>
#include <cstdint>

namespace lockstep {

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
    bits = is_nan ? 0x7fc0 : static_cast<uint16_t>((word + 0x7fffU + ((word >> 16) & 1)) >> 16);
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Float16 {
  uint16_t bits;

  Float16() = default;
  explicit Float16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffffU;
    uint32_t result = 0;
    if (magnitude >= 0x47800000U) {
      result = magnitude > 0x7f800000U ? 0x7e00 : 0x7c00;
    } else if (magnitude < 0x38800000U) {
      // The last place of 0.5f is fp16's subnormal step, so this addition does the rounding.
      result = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    } else {
      result = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1)) >> 13;
    }
    bits = static_cast<uint16_t>(result | ((word >> 16) & 0x8000U));
  }
  explicit operator float() const {
    const uint32_t sign = (uint32_t{bits} & 0x8000U) << 16;
    const uint32_t shifted = (uint32_t{bits} & 0x7fffU) << 13;
    if (shifted >= 0x0f800000U) return std::bit_cast<float>(sign | shifted | 0x7f800000U);
    const float rebased = std::bit_cast<float>(shifted) * 0x1p112F;
    return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(rebased));
  }
};

}  // namespace lockstep
