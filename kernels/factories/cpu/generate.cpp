#include "kernels/factories/generate.hpp"

#include "kernels/simd/elements.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/factories/cpu/generate.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/more_math-inl.hpp"
#include "kernels/simd/random-inl.hpp"

#ifndef LOCKSTEP_RANDOM_RUNS
#define LOCKSTEP_RANDOM_RUNS
namespace lockstep::kernels {
namespace {

/// At most kElementBlock elements of one row.
struct Run {
  uint64_t row;
  uint64_t column;
  int64_t begin;  // in row-major order
  int64_t count;
};

void for_each_run(const Shape& shape, RandomDraw draw, FunctionRef<void(const Run&)> visit) {
  const int64_t length = shape.empty() ? 1 : shape[-1];
  const int64_t first_column = shape.size() > 1 ? 0 : draw.first_sample;
  const int64_t elements = shape.numel();
  parallel_for(elements, cpu::kElementGrain / 2, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      uint64_t row = draw.key;
      int64_t rest = begin;
      int64_t span = elements;
      for (int axis = 0; axis < shape.size() - 1; ++axis) {
        span /= shape[axis];
        row = mix(row, rest / span + (axis == 0 ? draw.first_sample : 0));
        rest %= span;
      }
      const int64_t count = std::min({cpu::kElementBlock, end - begin, length - rest});
      visit({row, static_cast<uint64_t>(first_column + rest), begin, count});
      begin += count;
    }
  });
}

}  // namespace
}  // namespace lockstep::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {

class Uniforms {
 public:
  Uniforms(uint64_t row, const Run& run) : skipped_(run.column % kRandomRun) {
    for (int64_t i = 0; i < skipped_ + run.count; i += kRandomRun) {
      random_uniforms(row, run.column - skipped_ + i, values_ + i);
    }
  }
  float* data() { return values_ + skipped_; }

 private:
  int64_t skipped_;
  alignas(64) float values_[cpu::kElementBlock + kRandomRun];
};

void random_floats(const RandomFloats& kernel) {
  const cpu::Elements out(kernel.out);
  const DType dtype = kernel.out.dtype;
  const float steps = dtype == DType::bfloat16  ? 0x1p8F
                      : dtype == DType::float16 ? 0x1p11F
                                                : 0x1p24F;
  for_each_run(kernel.out.shape, kernel.draw, [&](const Run& run) {
    Uniforms first(run.row, run);
    float* u = first.data();
    if (kernel.distribution == RandomFloats::Distribution::uniform) {
      for_each_vector(run.count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
        store(hn::Floor(load(u + i, lanes) * splat(steps)) * splat(1 / steps), u + i, lanes);
      });
    } else {
      Uniforms second(~run.row, run);
      for_each_vector(run.count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
        const Floats radius = hn::Sqrt(splat(-2) * log(splat(1) - load(u + i, lanes)));
        const Floats angle = load(second.data() + i, lanes) * splat(6.28318531F);
        store(radius * shifted_sin(angle, 1), u + i, lanes);
      });
    }
    out.store(run.begin, run.count, u);
  });
}

void drop_elements(const DropElements& kernel) {
  const cpu::Elements in(kernel.in), out(kernel.out);
  for_each_run(kernel.out.shape, kernel.draw, [&](const Run& run) {
    Uniforms uniforms(run.row, run);
    float buffer[cpu::kElementBlock];
    const float* u = uniforms.data();
    const float* values = in.load(run.begin, run.count, buffer);
    float* results = out.destination(run.begin, run.count, buffer);
    const Floats probability = splat(kernel.probability);
    const Floats scale = splat(kernel.scale);
    for_each_vector(run.count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
      const Floats kept = load(values + i, lanes) * scale;
      store(hn::IfThenZeroElse(load(u + i, lanes) < probability, kept), results + i, lanes);
    });
    out.store(run.begin, run.count, results);
  });
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
namespace {

void random_integers(const RandomIntegers& kernel, Stream&) {
  const cpu::Elements out(kernel.out);
  for_each_run(kernel.out.shape, kernel.draw, [&](const Run& run) {
    int64_t values[cpu::kElementBlock];
    for (int64_t i = 0; i < run.count; ++i) {
      const uint64_t high = random_word(run.row, run.column + i);
      const __uint128_t word = high << 32 | random_word(~run.row, run.column + i);
      values[i] =
          static_cast<int64_t>(kernel.low + static_cast<uint64_t>(word * kernel.count >> 64));
    }
    out.store(run.begin, run.count, values);
  });
}

template <class Stored, class Exact>
void write_sequence(const View& view, Exact start, Exact step) {
  const cpu::Elements out(view);
  for_each_run(view.shape, {}, [&](const Run& run) {
    Stored values[cpu::kElementBlock];
    for (int64_t i = 0; i < run.count; ++i) {
      values[i] = static_cast<Stored>(start + static_cast<Exact>(run.begin + i) * step);
    }
    out.store(run.begin, run.count, values);
  });
}

void sequence(const Sequence& kernel, Stream&) {
  if (is_floating(kernel.out.dtype)) {
    write_sequence<float>(kernel.out, kernel.real_start, kernel.real_step);
  } else {
    write_sequence<int64_t, uint64_t>(kernel.out, kernel.whole_start, kernel.whole_step);
  }
}

const Register<RandomIntegers> registered_random_integers(Device::cpu, random_integers);
const Register<Sequence> registered_sequence(Device::cpu, sequence);

}  // namespace

LOCKSTEP_REGISTER_SIMD(RandomFloats, random_floats);
LOCKSTEP_REGISTER_SIMD(DropElements, drop_elements);

}  // namespace lockstep::kernels
#endif
