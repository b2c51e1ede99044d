// Arithmetic in which subnormal numbers count as zero, as they do for x86's VDPBF16PS. Products of
// bf16 matrices are defined so, and then have the same bits with that instruction and without.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

namespace lockstep::kernels {

inline float flushed(float x) { return std::abs(x) < FLT_MIN ? std::copysign(0.0F, x) : x; }

/// The definition of a × b + sum, for a product of at most 24 bits. Rounding such a sum to a double
/// first changes nothing. A result is flushed if it is below FLT_MIN after rounding to 24 bits.
inline float flushed_fma(float a, float b, float sum) {
  const double result = double{flushed(a)} * flushed(b) + flushed(sum);
  if (!(std::abs(result) < FLT_MIN)) return static_cast<float>(result);
  const bool rounds_up = std::abs(result) >= 0x1p-126 - 0x1p-151;
  return static_cast<float>(std::copysign(rounds_up ? FLT_MIN : 0, result));
}

/// Makes this thread's floating-point unit flush while it lives, on x86-64 and 64-bit Arm. Arm
/// differs from flushed_fma() in one case: it also flushes what would round up to FLT_MIN.
class FlushSubnormals {
 public:
  explicit FlushSubnormals(bool is_wanted) : is_on_(is_wanted) {
    if (!is_on_) return;
    before_ = mode();
    set_mode(before_ | kFlushBits);
  }
  ~FlushSubnormals() {
    if (is_on_) set_mode(before_);
  }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

 private:
#if defined(__x86_64__)
  using Mode = uint32_t;
  static constexpr Mode kFlushBits = 0x8040;  // FTZ and DAZ
  static Mode mode() { return __builtin_ia32_stmxcsr(); }
  static void set_mode(Mode bits) { asm volatile("ldmxcsr %0" : : "m"(bits) : "memory"); }
#elif defined(__aarch64__)
  using Mode = uint64_t;
  static constexpr Mode kFlushBits = 1 << 24;  // FZ
  static Mode mode() {
    Mode bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void set_mode(Mode bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#else
  using Mode = int;
  static constexpr Mode kFlushBits = 0;
  static Mode mode() { return 0; }
  static void set_mode(Mode /*bits*/) {}
#endif

  bool is_on_;
  Mode before_ = 0;
};

}  // namespace lockstep::kernels
