#include "kernels/cuda/launch.cuh"
#include "kernels/update/updates.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

constexpr int kQuad = 4;

/// Four elements of one array, on their way through the registers.
struct Quad {
  float4* home;
  float4 values;

  __device__ Quad(float* array, int64_t i)
      : home(reinterpret_cast<float4*>(array) + i), values(*home) {}
  __device__ void write_back() const { *home = values; }
};

template <class Formula, class... Quads>
__device__ void update_quads(const Formula& formula, float4 gradient, Quads... quads) {
  formula(gradient.x, quads.values.x...);
  formula(gradient.y, quads.values.y...);
  formula(gradient.z, quads.values.z...);
  formula(gradient.w, quads.values.w...);
  (quads.write_back(), ...);
}

// The first `quads` groups move in 128-bit words, and the remaining elements singly.
template <class Formula, class... Arrays>
__global__ void update_kernel(Formula formula, int64_t quads, int64_t count, const float* gradient,
                              Arrays... arrays) {
  for (int64_t i = thread_in_grid(); i < quads; i += threads_in_grid()) {
    update_quads(formula, reinterpret_cast<const float4*>(gradient)[i], Quad(arrays, i)...);
  }
  for (int64_t i = quads * kQuad + thread_in_grid(); i < count; i += threads_in_grid()) {
    formula(gradient[i], arrays[i]...);
  }
}

bool is_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % sizeof(float4) == 0;
}

template <class Formula, class... Arrays>
void update(const Formula& formula, const View& gradient, Stream& stream, Arrays... arrays) {
  const int64_t count = gradient.numel();
  const int64_t quads =
      (is_aligned(gradient.address) && ... && is_aligned(arrays)) ? count / kQuad : 0;
  void (*const kernel)(Formula, int64_t, int64_t, const float*, Arrays...) =
      update_kernel<Formula, Arrays...>;
  run(kernel, grid_for(count, kThreads * kQuad), stream, formula, quads, count,
      gradient.data<float>(), arrays...);
}

void adam_update(const AdamUpdate& k, Stream& stream) {
  update(k.formula, k.gradient, stream, k.weights.data<float>(), k.exp_avg.data<float>(),
         k.exp_avg_sq.data<float>());
}

void sgd_update(const SgdUpdate& k, Stream& stream) {
  if (!k.momentum_buffer) return update(k.formula, k.gradient, stream, k.weights.data<float>());
  update(k.formula, k.gradient, stream, k.weights.data<float>(), k.momentum_buffer.data<float>());
}

void rmsprop_update(const RmsPropUpdate& k, Stream& stream) {
  const auto with = [&](auto... further) {
    update(k.formula, k.gradient, stream, k.weights.data<float>(), k.square_avg.data<float>(),
           further...);
  };
  if (k.further[1]) return with(k.further[0].data<float>(), k.further[1].data<float>());
  if (k.further[0]) return with(k.further[0].data<float>());
  with();
}

void adagrad_update(const AdagradUpdate& k, Stream& stream) {
  update(k.formula, k.gradient, stream, k.weights.data<float>(), k.sum.data<float>());
}

void lion_update(const LionUpdate& k, Stream& stream) {
  update(k.formula, k.gradient, stream, k.weights.data<float>(), k.exp_avg.data<float>());
}

void average_update(const AverageUpdate& k, Stream& stream) {
  update(k.formula, k.weights, stream, k.average.data<float>());
}

const Register<AdamUpdate> registered_adam_update(Device::cuda, adam_update);
const Register<SgdUpdate> registered_sgd_update(Device::cuda, sgd_update);
const Register<RmsPropUpdate> registered_rmsprop_update(Device::cuda, rmsprop_update);
const Register<AdagradUpdate> registered_adagrad_update(Device::cuda, adagrad_update);
const Register<LionUpdate> registered_lion_update(Device::cuda, lion_update);
const Register<AverageUpdate> registered_average_update(Device::cuda, average_update);

}  // namespace
}  // namespace lockstep::cuda
