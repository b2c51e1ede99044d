#include "kernels/update/updates.hpp"

#include "kernels/simd/targets.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/update/cpu/updates.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kGrain = 4096;

/// The formula is scalar code, shared with the GPU. Over a fixed count of elements that cannot
/// overlap, the compiler turns it into this target's vectors.
template <class Formula, class... Values>
[[gnu::flatten]] void apply_run(const Formula formula, int64_t count,
                                const float* HWY_RESTRICT gradient,
                                Values* HWY_RESTRICT... arrays) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) {
    for (int64_t i = 0; i < kLanes; ++i) formula(gradient[first + i], arrays[first + i]...);
  }
  for (; first < count; ++first) formula(gradient[first], arrays[first]...);
}

template <class Formula, class... Views>
void apply(const Formula& formula, const View& gradient, const Views&... views) {
  parallel_for(gradient.numel(), kGrain, [&](int64_t begin, int64_t end) {
    apply_run(formula, end - begin, gradient.data<float>() + begin,
              views.template data<float>() + begin...);
  });
}

void adam_update(const AdamUpdate& k) {
  apply(k.formula, k.gradient, k.weights, k.exp_avg, k.exp_avg_sq);
}

void rmsprop_update(const RmsPropUpdate& k) {
  const auto& [first, second] = k.further;
  if (second) return apply(k.formula, k.gradient, k.weights, k.square_avg, first, second);
  if (first) return apply(k.formula, k.gradient, k.weights, k.square_avg, first);
  apply(k.formula, k.gradient, k.weights, k.square_avg);
}

void adagrad_update(const AdagradUpdate& k) { apply(k.formula, k.gradient, k.weights, k.sum); }

void lion_update(const LionUpdate& k) { apply(k.formula, k.gradient, k.weights, k.exp_avg); }

void average_update(const AverageUpdate& k) { apply(k.formula, k.weights, k.average); }

void sgd_update(const SgdUpdate& k) {
  if (k.momentum_buffer) return apply(k.formula, k.gradient, k.weights, k.momentum_buffer);
  apply(k.formula, k.gradient, k.weights);
}

}  // namespace
}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
LOCKSTEP_REGISTER_SIMD(AdamUpdate, adam_update);
LOCKSTEP_REGISTER_SIMD(SgdUpdate, sgd_update);
LOCKSTEP_REGISTER_SIMD(RmsPropUpdate, rmsprop_update);
LOCKSTEP_REGISTER_SIMD(AdagradUpdate, adagrad_update);
LOCKSTEP_REGISTER_SIMD(LionUpdate, lion_update);
LOCKSTEP_REGISTER_SIMD(AverageUpdate, average_update);
}  // namespace lockstep::kernels
#endif
