// Times a forward and a backward pass of single layers. Its twin is peer/layers.py.
#include "bench/steps.hpp"
#include "lockstep/autograd/ops/advanced_indexing.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/einsum.hpp"
#include "lockstep/autograd/ops/resampling.hpp"
#include "lockstep/nn/modules/convolution_nd.hpp"
#include "lockstep/nn/modules/group_norm.hpp"
#include "lockstep/nn/modules/recurrent.hpp"
#include "lockstep/nn/modules/transformer.hpp"

using namespace lockstep;

int main(int argc, char** argv) {
  const auto numbers = bench::read_numbers(argc, argv, 2, "THREADS STEPS");
  set_num_threads(static_cast<int>(numbers[0]));
  const auto time = [&](const Shape& shape, const std::function<Tensor(const Tensor&)>& layer) {
    const Tensor x = randn(shape).requires_grad_();
    const Tensor seed = randn_like(layer(x));
    bench::time_steps(numbers[1], [&] {
      layer(x).backward(seed);
      x.zero_grad();
      return 0.0F;
    });
  };

  LSTM lstm(256, 256);
  time({64, 32, 256}, [&](const Tensor& x) { return lstm(x).output; });
  GRU gru(256, 256);
  time({64, 32, 256}, [&](const Tensor& x) { return gru(x).output; });
  TransformerEncoderLayer encoder(256, 4,
                                  {.dim_feedforward = 1024, .dropout = 0, .batch_first = true});
  const AttentionMasks masks{arange(256) >= arange(1, 9).unsqueeze(1) * 32};
  time({8, 256, 256}, [&](const Tensor& x) { return encoder(x, masks); });
  Conv1d conv(128, 128, 5, {.padding = 2});
  time({16, 128, 256}, [&](const Tensor& x) { return conv(x); });
  GroupNorm norm(8, 64);
  time({16, 64, 32, 32}, [&](const Tensor& x) { return norm(x); });
  time({16, 64, 16, 16}, [](const Tensor& x) {
    return interpolate(x, {.scale_factor = {2}, .mode = Interpolation::bilinear});
  });
  const Tensor grid = rand({16, 32, 32, 2}) * 2 - 1;
  time({16, 16, 32, 32}, [&](const Tensor& x) { return grid_sample(x, grid); });
  time({16, 128, 4, 64}, [](const Tensor& x) { return einsum("bqhd,bkhd->bhqk", {x, x}); });
  const Tensor rows = randint(0, 64, {4096}), columns = randint(0, 128, {4096});
  time({64, 128, 128}, [&](const Tensor& x) { return index(x, {rows, columns}); });
}
