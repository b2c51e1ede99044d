#pragma once

#include <cstdint>

namespace lockstep {

/// How a frozen weight is kept. Each block of 64 values has one fp32 scale, so int8 takes 8.5 bits
/// a value and nf4 4.5. nf4 is the NormalFloat of bitsandbytes.
enum class Quantization : uint8_t { none, int8, nf4 };

constexpr const char* to_string(Quantization format) {
  constexpr const char* kNames[] = {"none", "int8", "nf4"};
  return kNames[static_cast<int>(format)];
}

}  // namespace lockstep
