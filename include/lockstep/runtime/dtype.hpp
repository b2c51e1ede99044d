#pragma once

#include <cstdint>

namespace lockstep {

/// Element types, in the order of promotion.
enum class DType : uint8_t { boolean, uint8, int32, int64, float16, bfloat16, float32 };

constexpr int64_t element_size(DType dtype) {
  constexpr int64_t kSizes[] = {1, 1, 4, 8, 2, 2, 4};
  return kSizes[static_cast<int>(dtype)];
}

constexpr bool is_floating(DType dtype) { return dtype >= DType::float16; }

/// The type of a result that mixes `a` and `b`.
constexpr DType promote(DType a, DType b) {
  if (a != b && is_floating(a) && is_floating(b)) return DType::float32;
  return a > b ? a : b;
}

constexpr const char* to_string(DType dtype) {
  constexpr const char* kNames[] = {"bool", "uint8", "int32", "int64", "fp16", "bf16", "fp32"};
  return kNames[static_cast<int>(dtype)];
}

}  // namespace lockstep
