#include "kernels/attention/rotary.hpp"

#include "kernels/simd/rows.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/cpu/rotary.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/more_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kGrain = 4096;  // elements

/// Tokens [begin, end) of all samples. Each token's angles serve all its heads.
void rotate_tokens(const Rotate& k, int64_t begin, int64_t end) {
  const int64_t time = k.input.shape[2];
  const int64_t width = k.input.shape[3];
  const int64_t half = width / 2;
  const float* frequencies = k.frequencies.data<float>();
  auto* cosines = reinterpret_cast<float*>(thread_scratch(0, 2 * width * sizeof(float)));
  float* sines = cosines + half;
  float* buffer = cosines + width;
  for (int64_t token = begin; token < end; ++token) {
    const int64_t b = token / time;
    const int64_t t = token % time;
    const Shape& steps = k.positions.strides;
    const auto position = static_cast<float>(
        k.positions ? k.positions.data<int64_t>()[b * steps[0] + t * steps[1]] : t);
    for_each_vector(half, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
      const Floats angle = load(frequencies + i, lanes) * splat(position);
      store(shifted_sin(angle, 1) * splat(k.factor), cosines + i, lanes);
      store(shifted_sin(angle, k.backwards ? 2 : 0) * splat(k.factor), sines + i, lanes);
    });
    for (int64_t head = 0; head < k.input.shape[1]; ++head) {
      const auto offset = [&](const View& view) {
        return b * view.strides[0] + head * view.strides[1] + t * view.strides[2];
      };
      const float* x = read_row(k.input, offset(k.input), width, buffer);
      float* y = row_to_write(k.output, offset(k.output), buffer);
      for_each_vector(half, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
        const Floats first = load(x + i, lanes);
        const Floats second = load(x + half + i, lanes);
        const Floats cos = load(cosines + i, lanes);
        const Floats sin = load(sines + i, lanes);
        store(hn::NegMulAdd(second, sin, first * cos), y + i, lanes);
        store(hn::MulAdd(first, sin, second * cos), y + half + i, lanes);
      });
      write_row(k.output, offset(k.output), width, y);
    }
  }
}

void rotate(const Rotate& k) {
  if (k.input.numel() == 0) return;
  const Shape& shape = k.input.shape;
  parallel_for(shape[0] * shape[2], kGrain / (shape[1] * shape[3]),
               [&](int64_t begin, int64_t end) { rotate_tokens(k, begin, end); });
}

}  // namespace
}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
LOCKSTEP_REGISTER_SIMD(Rotate, rotate);
}  // namespace lockstep::kernels
#endif
