// A thread owns whole channels, and meets their blocks in one fixed order.
#include "kernels/normalization/batch_norm.hpp"

#include "kernels/simd/targets.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/normalization/cpu/batch_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/blocks-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kMostChannels = 16;

/// Neighbouring channels, enough for long runs of memory and few enough to stay in cache.
struct Channels {
  const Shape& shape;
  int64_t first;
  int64_t count;

  /// Calls visit(channel - first, offset) for each of their runs, in address order.
  template <class Visit>
  HWY_INLINE void for_each_run(const Visit& visit) const {
    for (int64_t n = 0; n < shape[0]; ++n) {
      for (int64_t c = 0; c < count; ++c) visit(c, (n * shape[1] + first + c) * shape[2]);
    }
  }
};

template <class Work>
void for_each_channels(const Shape& shape, const Work& work) {
  const int64_t most = std::clamp<int64_t>(kBlock / shape[2], 1, kMostChannels);
  parallel_for(shape[1], 8192 / (shape[0] * shape[2]), [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += most) {
      work(Channels{shape, first, std::min(most, end - first)});
    }
  });
}

// Each block is centred on its own mean, so a large mean costs no accuracy and no second pass.
struct Moments {
  double count = 0;
  double mean = 0;
  double squares = 0;

  HWY_INLINE void add(const float* values, int64_t size) {
    const float centre = sum_floats(values, size) / static_cast<float>(size);
    squares += sum_vectors(size, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
      const Floats x = load(values + i, lanes) - splat(centre);
      return x * x;
    });
    const double share = static_cast<double>(size) / (count + static_cast<double>(size));
    const double distance = centre - mean;
    squares += distance * distance * count * share;
    mean += distance * share;
    count += static_cast<double>(size);
  }
};

void measure(const BatchNorm& k, const Channels& channels) {
  Moments moments[kMostChannels];
  channels.for_each_run([&](int64_t c, int64_t first) {
    for_each_block(first, channels.shape[2], [&](int64_t offset, int64_t count) LOCKSTEP_INLINE {
      float buffer[kBlock];
      moments[c].add(read_row(k.input, offset, count, buffer), count);
    });
  });
  for (int64_t c = 0; c < channels.count; ++c) {
    k.mean.data<float>()[channels.first + c] = static_cast<float>(moments[c].mean);
    k.variance.data<float>()[channels.first + c] =
        static_cast<float>(moments[c].squares / moments[c].count);
  }
}

float value_or(const View& values, int64_t channel, float absent) {
  return values ? values.data<float>()[channel] : absent;
}

float inverse_deviation(const View& variance, int64_t channel, float eps) {
  return 1 / std::sqrt(variance.data<float>()[channel] + eps);
}

void sum_gradients(const BatchNormGrad& k, const Channels& channels) {
  double sums[kMostChannels] = {};
  double products[kMostChannels] = {};
  channels.for_each_run([&](int64_t c, int64_t first) {
    const Floats mean = splat(k.mean.data<float>()[channels.first + c]);
    for_each_block(first, channels.shape[2], [&](int64_t offset, int64_t count) LOCKSTEP_INLINE {
      float buffers[2][kBlock];
      const float* grad = read_row(k.grad_output, offset, count, buffers[0]);
      const float* x = read_row(k.input, offset, count, buffers[1]);
      products[c] += sum_vectors(count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
        return load(grad + i, lanes) * (load(x + i, lanes) - mean);
      });
      sums[c] += sum_floats(grad, count);
    });
  });
  for (int64_t c = 0; c < channels.count; ++c) {
    const int64_t channel = channels.first + c;
    k.grad_bias.data<float>()[channel] = static_cast<float>(sums[c]);
    k.grad_weight.data<float>()[channel] =
        static_cast<float>(products[c] * inverse_deviation(k.variance, channel, k.eps));
  }
}

}  // namespace

void batch_norm(const BatchNorm& k) {
  for_each_channels(k.input.shape, [&](const Channels& channels) {
    if (k.from_batch) measure(k, channels);
    channels.for_each_run([&](int64_t c, int64_t first) {
      const int64_t channel = channels.first + c;
      const Floats mean = splat(k.mean.data<float>()[channel]);
      const Floats scale =
          splat(value_or(k.weight, channel, 1) * inverse_deviation(k.variance, channel, k.eps));
      const Floats bias = splat(value_or(k.bias, channel, 0));
      map_run(k.input, k.input, k.output, first, channels.shape[2],
              [&](Floats x, Floats) LOCKSTEP_INLINE { return hn::MulAdd(x - mean, scale, bias); });
    });
  });
}

void batch_norm_grad(const BatchNormGrad& k) {
  const float share = 1 / static_cast<float>(k.input.shape[0] * k.input.shape[2]);
  for_each_channels(k.input.shape, [&](const Channels& channels) {
    sum_gradients(k, channels);
    if (!k.grad_input) return;
    channels.for_each_run([&](int64_t c, int64_t first) {
      const int64_t channel = channels.first + c;
      const float inverse = inverse_deviation(k.variance, channel, k.eps);
      const Floats mean = splat(k.mean.data<float>()[channel]);
      const Floats scale = splat(value_or(k.weight, channel, 1) * inverse);
      const Floats shift = splat(k.grad_bias.data<float>()[channel] * share);
      const Floats slope = splat(k.grad_weight.data<float>()[channel] * share * inverse);
      const bool from_batch = k.from_batch;
      map_run(k.grad_output, k.input, k.grad_input, first, channels.shape[2],
              [&](Floats grad, Floats x) LOCKSTEP_INLINE {
                return (from_batch ? hn::NegMulAdd(x - mean, slope, grad - shift) : grad) * scale;
              });
    });
  });
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
LOCKSTEP_REGISTER_SIMD(BatchNorm, batch_norm);
LOCKSTEP_REGISTER_SIMD(BatchNormGrad, batch_norm_grad);
}  // namespace lockstep::kernels
#endif
