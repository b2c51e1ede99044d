// Block (channel, piece) takes a piece of one channel's N × S elements. One kernel leaves each
// piece's sums, and the blocks of the next all add up those of their channel.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/workspace.hpp"
#include "kernels/normalization/batch_norm.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

/// With d = input - centre, the sums of a and of a × d, where a is the gradient, or else d.
struct Sums {
  double plain;
  double products;
  double centre;
};

Elements by_channel(const View& view) { return view ? Elements(view, {1, 0, 2}) : Elements(); }

struct Channels {
  Elements input;
  int64_t length;
  int64_t piece_length;
  Sums* sums;  // [channels, pieces]

  /// Calls body(index, elements left) for this thread's packs.
  template <class Body>
  __device__ void for_each_pack(Body body) const {
    const int64_t first = blockIdx.y * piece_length;
    for_each_pack_in_row(smaller(piece_length, length - first), [&](int64_t i, int64_t left) {
      body(blockIdx.x * length + first + i, left);
    });
  }

  __device__ Sums total() const {
    const Sums* pieces = sums + int64_t{blockIdx.x} * gridDim.y;
    Sums all{0, 0, pieces[0].centre};
    for (unsigned i = lane(); i < gridDim.y; i += kWarp) {
      all.plain += pieces[i].plain;
      all.products += pieces[i].products;
    }
    return {warp_reduce(all.plain, Plus()), warp_reduce(all.products, Plus()), all.centre};
  }
};

struct Plan {
  Grid grid;
  View memory;
  Channels channels;

  explicit Plan(const View& input) {
    constexpr int64_t kUnit = 4 * kThreads * kPack;
    const int64_t count = input.shape[1];
    const int64_t length = input.numel() / count;
    const int64_t piece_length = divide_up(length, divide_up(kFullGrid, count) * kUnit) * kUnit;
    const int64_t pieces = divide_up(length, piece_length);
    const int64_t threads = std::min<int64_t>(divide_up(length, kWarp * kPack) * kWarp, kThreads);
    grid = {{static_cast<unsigned>(count), static_cast<unsigned>(pieces)},
            static_cast<unsigned>(threads)};
    memory = workspace({count, pieces, sizeof(Sums) / sizeof(int64_t)}, DType::int64);
    channels = {by_channel(input), length, piece_length, memory.data<Sums>()};
  }
};

// Where no mean is known yet, the centre is that of a sample, so a large mean costs no accuracy.
__global__ void sums_kernel(Channels channels, Elements grad, const float* mean) {
  float centre = 0;
  if (grad) {
    centre = mean[blockIdx.x];
  } else {
    const int64_t sample =
        blockIdx.x * channels.length + threadIdx.x * channels.length / blockDim.x;
    centre =
        block_reduce(channels.input.get<float>(sample), Plus()) / static_cast<float>(blockDim.x);
  }
  double plain = 0;
  double products = 0;
  channels.for_each_pack([&](int64_t i, int64_t left) {
    Pack d = channels.input.load(i, left, centre);
    for (float& value : d.values) value -= centre;
    const Pack a = grad ? grad.load<float>(i, left) : d;
#pragma unroll
    for (int j = 0; j < kPack; ++j) d[j] *= a[j];
    plain += pack_reduce(a, Plus());
    products += pack_reduce(d, Plus());
  });
  const Sums sums{block_reduce(plain, Plus()), block_reduce(products, Plus()), centre};
  if (threadIdx.x == 0) channels.sums[int64_t{blockIdx.x} * gridDim.y + blockIdx.y] = sums;
}

struct Statistics {
  float* mean;
  float* variance;
  float eps;
  bool from_batch;

  __device__ float inverse_deviation(float of_variance) const {
    return 1 / sqrtf(of_variance + eps);
  }
};

__device__ float of_channel(const float* values, float absent) {
  return values != nullptr ? values[blockIdx.x] : absent;
}
__device__ bool leads_channel() { return blockIdx.y == 0 && threadIdx.x == 0; }

__global__ void batch_norm_kernel(Channels channels, Statistics statistics, const float* weight,
                                  const float* bias, Elements output) {
  float mean = 0;
  float variance = 0;
  if (statistics.from_batch) {
    const Sums sums = channels.total();
    const double offset = sums.plain / static_cast<double>(channels.length);
    const double spread = sums.products / static_cast<double>(channels.length) - offset * offset;
    mean = static_cast<float>(sums.centre + offset);
    variance = spread < 0 ? 0 : static_cast<float>(spread);
    if (leads_channel()) {
      statistics.mean[blockIdx.x] = mean;
      statistics.variance[blockIdx.x] = variance;
    }
  } else {
    mean = statistics.mean[blockIdx.x];
    variance = statistics.variance[blockIdx.x];
  }
  const float scale = of_channel(weight, 1) * statistics.inverse_deviation(variance);
  const float shift = of_channel(bias, 0);
  channels.for_each_pack([&](int64_t i, int64_t left) {
    Pack x = channels.input.load<float>(i, left);
    for (float& value : x.values) value = fmaf(value - mean, scale, shift);
    output.store(i, left, x);
  });
}

__global__ void batch_norm_grad_kernel(Channels channels, Statistics statistics,
                                       const float* weight, Elements grad_output,
                                       Elements grad_input, float* grad_weight, float* grad_bias) {
  const Sums sums = channels.total();
  const float inverse = statistics.inverse_deviation(statistics.variance[blockIdx.x]);
  const auto for_bias = static_cast<float>(sums.plain);
  const auto for_weight = static_cast<float>(sums.products * inverse);
  if (leads_channel()) {
    grad_bias[blockIdx.x] = for_bias;
    grad_weight[blockIdx.x] = for_weight;
  }
  if (!grad_input) return;
  const float share = 1 / static_cast<float>(channels.length);
  const float mean = statistics.mean[blockIdx.x];
  const float scale = of_channel(weight, 1) * inverse;
  const float slope = for_weight * share * inverse;
  channels.for_each_pack([&](int64_t i, int64_t left) {
    Pack grad = grad_output.load<float>(i, left);
    if (statistics.from_batch) {
      const Pack x = channels.input.load<float>(i, left);
#pragma unroll
      for (int j = 0; j < kPack; ++j)
        grad[j] = fmaf(mean - x[j], slope, grad[j] - for_bias * share);
    }
    for (float& value : grad.values) value *= scale;
    grad_input.store(i, left, grad);
  });
}

void batch_norm(const BatchNorm& k, Stream& stream) {
  const Plan plan(k.input);
  if (k.from_batch) run(sums_kernel, plan.grid, stream, plan.channels, {}, nullptr);
  run(batch_norm_kernel, plan.grid, stream, plan.channels,
      {k.mean.data<float>(), k.variance.data<float>(), k.eps, k.from_batch}, k.weight.data<float>(),
      k.bias.data<float>(), by_channel(k.output));
}

void batch_norm_grad(const BatchNormGrad& k, Stream& stream) {
  const Plan plan(k.input);
  const Elements grad = by_channel(k.grad_output);
  run(sums_kernel, plan.grid, stream, plan.channels, grad, k.mean.data<float>());
  run(batch_norm_grad_kernel, plan.grid, stream, plan.channels,
      {k.mean.data<float>(), k.variance.data<float>(), k.eps, k.from_batch}, k.weight.data<float>(),
      grad, by_channel(k.grad_input), k.grad_weight.data<float>(), k.grad_bias.data<float>());
}

const Register<BatchNorm> registered_batch_norm(Device::cuda, batch_norm);
const Register<BatchNormGrad> registered_batch_norm_grad(Device::cuda, batch_norm_grad);

}  // namespace
}  // namespace lockstep::cuda
