#include "kernels/loss/softmax.hpp"

#include <limits>

#include "kernels/simd/targets.hpp"
#include "runtime/fail.hpp"
#include "runtime/portable_math.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/loss/cpu/softmax.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/blocks-inl.hpp"
#include "kernels/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

template <class Work>
void for_each_row(const View& rows, const Work& work) {
  const int64_t columns = rows.shape[1];
  parallel_for(rows.shape[0], 8192 / (columns + 32), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) work(row, row * columns, columns);
  });
}

/// The sum of sum_block(values, offset, count) over the blocks of a row.
template <class SumBlock>
HWY_INLINE float sum_row(const View& rows, int64_t first, const SumBlock& sum_block) {
  double sum = 0;
  for_each_block(first, rows.shape[1], [&](int64_t offset, int64_t count) LOCKSTEP_INLINE {
    float buffer[kBlock];
    sum += sum_block(read_row(rows, offset, count, buffer), offset, count);
  });
  return static_cast<float>(sum);
}

float row_total(const View& rows, int64_t first) {
  return sum_row(rows, first,
                 [](const float* x, int64_t, int64_t count) { return sum_floats(x, count); });
}

float row_maximum(const View& rows, int64_t first) {
  Floats largest = splat(-std::numeric_limits<float>::infinity());
  for_each_block(first, rows.shape[1], [&](int64_t offset, int64_t count) LOCKSTEP_INLINE {
    float buffer[kBlock];
    const float* x = read_row(rows, offset, count, buffer);
    for_each_vector(count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
      const Floats values = load(x + i, lanes);
      largest = hn::Max(
          largest, lanes == kLanes ? values : hn::IfThenElse(first_lanes(lanes), values, largest));
    });
  });
  return max_of_lanes(largest);
}

/// The sum of exp(x - largest). The terms go to `kept`, indexed as `rows`, unless that is null.
float row_exponentials(const View& rows, int64_t first, float largest, float* kept) {
  return sum_row(rows, first, [&](const float* x, int64_t offset, int64_t count) LOCKSTEP_INLINE {
    return sum_vectors(count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
      const Floats term = exp_bounded(load(x + i, lanes) - splat(largest));
      if (kept != nullptr) store(term, kept + offset + i, lanes);
      return term;
    });
  });
}

float element(const View& view, int64_t offset) {
  float converted = 0;
  return *read_row(view, offset, 1, &converted);
}

}  // namespace

void softmax(const Softmax& k) {
  float* kept = !k.log && k.output.dtype == DType::float32 ? k.output.data<float>() : nullptr;
  for_each_row(k.input, [&](int64_t, int64_t first, int64_t columns) {
    const float largest = row_maximum(k.input, first);
    const float sum = row_exponentials(k.input, first, largest, kept);
    const Floats shift = splat(largest);
    const Floats factor = splat(k.log ? portable::log(sum) : 1 / sum);
    const View& source = kept != nullptr ? k.output : k.input;
    const bool log = k.log;
    map_run(source, source, k.output, first, columns, [&](Floats x, Floats) LOCKSTEP_INLINE {
      if (log) return x - shift - factor;
      return (kept != nullptr ? x : exp_bounded(x - shift)) * factor;
    });
  });
}

void softmax_grad(const SoftmaxGrad& k) {
  const auto products = [&](const float* grad, int64_t offset, int64_t count) {
    float buffer[kBlock];
    const float* y = read_row(k.output, offset, count, buffer);
    return sum_vectors(count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
      return load(grad + i, lanes) * load(y + i, lanes);
    });
  };
  for_each_row(k.output, [&](int64_t, int64_t first, int64_t columns) {
    const bool log = k.log;
    const Floats sum =
        splat(log ? row_total(k.grad_output, first) : sum_row(k.grad_output, first, products));
    map_run(k.grad_output, k.output, k.grad_input, first, columns,
            [&](Floats grad, Floats y) LOCKSTEP_INLINE {
              return log ? hn::NegMulAdd(exp_bounded(y), sum, grad) : y * (grad - sum);
            });
  });
}

void cross_entropy(const CrossEntropy& k) {
  const float smoothing = k.targets.smoothing;
  for_each_row(k.logits, [&](int64_t row, int64_t first, int64_t columns) {
    const int64_t target = k.targets.classes.data<int64_t>()[row];
    float& loss = k.losses.data<float>()[row];
    float& largest = k.normalizers.data<float>()[2 * row];
    float& sum = k.normalizers.data<float>()[2 * row + 1];
    loss = largest = sum = 0;
    if (target == k.targets.ignore_index) return;
    if (target < 0 || target >= columns) {
      fail(
          "cross_entropy: target number {} is {}, but the classes are 0 to {}; use ignore_index "
          "({}) "
          "for targets to skip",
          row, target, columns - 1, k.targets.ignore_index);
    }
    largest = row_maximum(k.logits, first);
    sum = row_exponentials(k.logits, first, largest, nullptr);
    float gap = largest - element(k.logits, first + target);
    if (smoothing > 0) {
      const float mean = row_total(k.logits, first) / static_cast<float>(columns);
      gap = (1 - smoothing) * gap + smoothing * (largest - mean);
    }
    loss = gap + portable::log(sum);
  });
}

void cross_entropy_grad(const CrossEntropyGrad& k) {
  const float smoothing = k.targets.smoothing;
  for_each_row(k.logits, [&](int64_t row, int64_t first, int64_t columns) {
    const int64_t target = k.targets.classes.data<int64_t>()[row];
    if (target == k.targets.ignore_index) {
      std::fill_n(static_cast<std::byte*>(element_address(k.grad_logits, first)),
                  columns * element_size(k.grad_logits.dtype), std::byte{0});
      return;
    }
    const Floats grad = splat(k.grad_losses.data<float>()[row * k.grad_losses.strides[0]]);
    const Floats largest = splat(k.normalizers.data<float>()[2 * row]);
    const Floats scale = splat(1 / k.normalizers.data<float>()[2 * row + 1]);
    const float floor = smoothing / static_cast<float>(columns);
    // The target's entry is redone from the logit, so that 16-bit results are rounded once.
    for (const bool is_target : {false, true}) {
      const Floats wanted = splat(is_target ? floor + (1 - smoothing) : floor);
      map_run(k.logits, k.logits, k.grad_logits, first + (is_target ? target : 0),
              is_target ? 1 : columns, [&](Floats x, Floats) LOCKSTEP_INLINE {
                return hn::MulSub(exp_bounded(x - largest), scale, wanted) * grad;
              });
    }
  });
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
LOCKSTEP_REGISTER_SIMD(Softmax, softmax);
LOCKSTEP_REGISTER_SIMD(SoftmaxGrad, softmax_grad);
LOCKSTEP_REGISTER_SIMD(CrossEntropy, cross_entropy);
LOCKSTEP_REGISTER_SIMD(CrossEntropyGrad, cross_entropy_grad);
}  // namespace lockstep::kernels
#endif
