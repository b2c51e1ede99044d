#include "kernels/loss/output_loss.hpp"

#include "kernels/simd/rows.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/fail.hpp"
#include "runtime/portable_math.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/loss/cpu/output_loss.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kGrain = 4096;  // elements
constexpr int64_t kRun = 1024;

void target_share(const TargetShare& k) {
  const int64_t* targets = k.targets.data<int64_t>();
  int64_t counted = 0;
  for (int64_t i = 0, count = k.targets.numel(); i < count; ++i) {
    if (targets[i] == k.ignore_index) continue;
    if (targets[i] < 0 || targets[i] >= k.classes) {
      fail(
          "linear_cross_entropy: target {} (element {} of the targets) is not a class; use 0 to "
          "{}, "
          "or {} to ignore it",
          targets[i], i, k.classes - 1, k.ignore_index);
    }
    ++counted;
  }
  *k.share.data<float>() = counted > 0 ? 1 / static_cast<float>(counted) : 0;
}

float row_max(const float* row, int64_t count) {
  Floats top = splat(-INFINITY);
  for_each_vector(count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
    const Floats x = load(row + i, lanes);
    top = hn::Max(top, lanes == kLanes ? x : hn::IfThenElse(first_lanes(lanes), x, top));
  });
  return max_of_lanes(top);
}

/// Replaces each value by exp(value - top), and returns their sum. Summing in runs keeps the
/// rounding error small over a large vocabulary.
template <bool kReplaces = true>
float exponentiate(float* row, int64_t count, float top) {
  LaneSums sums;
  for (int64_t first = 0; first < count; first += kRun) {
    float* run = row + first;
    sums.add(
        lane_sums(std::min(kRun, count - first), [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
          const Floats weight = exp_bounded(load(run + i, lanes) - splat(top));
          if (kReplaces) store(weight, run + i, lanes);
          return weight;
        }));
  }
  return sums.total();
}

HWY_INLINE void scale(const float* from, float factor, float* to, int64_t count) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
    store(load(from + i, lanes) * splat(factor), to + i, lanes);
  });
}

/// Returns the loss. With a `factor`, it leaves the gradient in `row`.
float capped_cross_entropy(float* row, int64_t classes, int64_t target, float cap,
                           const float* factor) {
  const Floats inverse = splat(1 / cap);
  for_each_vector(classes, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
    store(tanh(load(row + i, lanes) * inverse) * splat(cap), row + i, lanes);
  });
  const float top = row_max(row, classes);
  const float sum = exponentiate<false>(row, classes, top);
  const float loss = portable::log(sum) + (top - row[target]);
  if (factor == nullptr) return loss;

  const auto gradient = [&](Floats logit, float wanted) LOCKSTEP_INLINE {
    const Floats error = hn::MulSub(exp_bounded(logit - splat(top)), splat(1 / sum), splat(wanted));
    return error * slope_of_cap(logit * inverse) * splat(*factor);
  };
  const float at_target = hn::GetLane(gradient(splat(row[target]), 1));
  for_each_vector(classes, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
    store(gradient(load(row + i, lanes), 0), row + i, lanes);
  });
  row[target] = at_target;
  return loss;
}

void row_cross_entropy(const RowCrossEntropy& k) {
  const int64_t classes = k.logits.shape[1];
  parallel_for(k.logits.shape[0], kGrain / (classes + 1), [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      float* row = k.logits.data<float>() + r * k.logits.strides[0];
      const int64_t target = k.targets.data<int64_t>()[r];
      float& loss = k.losses.data<float>()[r];
      if (target == k.ignore_index) {
        loss = 0;
        if (k.grad_logits) std::fill_n(row, classes, 0.0F);
      } else if (k.softcap > 0) {
        loss = capped_cross_entropy(row, classes, target, k.softcap,
                                    k.grad_logits ? k.factor.data<float>() : nullptr);
      } else {
        const float top = row_max(row, classes);
        const float gap = top - row[target];
        const float sum = exponentiate(row, classes, top);
        loss = portable::log(sum) + gap;
        if (!k.grad_logits) continue;
        const float factor = *k.factor.data<float>();
        const float at_target = (row[target] / sum - 1) * factor;
        scale(row, factor / sum, row, classes);
        row[target] = at_target;
      }
      if (k.grad_logits) write_row(k.grad_logits, r * k.grad_logits.strides[0], classes, row);
    }
  });
}

void scale_by(const ScaleBy& k) {
  const float factor = *k.factor.data<float>();
  if (factor == 1 && k.from.address == k.to.address) return;
  parallel_for(k.from.numel(), kGrain, [&](int64_t begin, int64_t end) {
    float buffer[kRun];
    for (int64_t first = begin; first < end; first += kRun) {
      const int64_t count = std::min(kRun, end - first);
      float* result = row_to_write(k.to, first, buffer);
      scale(k.from.data<float>() + first, factor, result, count);
      write_row(k.to, first, count, result);
    }
  });
}

}  // namespace
}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
LOCKSTEP_REGISTER_SIMD(TargetShare, target_share);
LOCKSTEP_REGISTER_SIMD(RowCrossEntropy, row_cross_entropy);
LOCKSTEP_REGISTER_SIMD(ScaleBy, scale_by);
}  // namespace lockstep::kernels
#endif
