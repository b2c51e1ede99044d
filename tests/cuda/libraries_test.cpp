// Products and convolution on cuda against the CPU, with their gradients.
#include <cmath>

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/convolution.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/linear_cross_entropy.hpp"
#include "lockstep/runtime/memory.hpp"
#include "tests/cuda/compare.hpp"
#include "tests/support/skip.hpp"

namespace lockstep::testing::libraries_test {
namespace {

using namespace compared;

Tensor product(const Tensors& x) { return matmul(x[0], x[1]); }

Tensor block(const Tensors& x) {
  return feed_forward(x[0], x[1], x[2], x[3], x[4], {.residual = x[5]});
}

std::vector<Shape> block_shapes(int64_t rows, int64_t width, int64_t hidden) {
  return {{rows, width}, {hidden, width}, {hidden}, {width, hidden}, {width}, {rows, width}};
}

Function convolution(const Conv2dOpOptions& options) {
  return [=](const Tensors& x) { return conv2d(x[0], x[1], x[2], options); };
}

TEST_CASE("products of every layout agree with the CPU") {
  for (const auto& [m, k, n] : std::vector<std::array<int64_t, 3>>{
           {1, 1, 1}, {5, 1, 3}, {1, 9, 4}, {7, 5, 1}, {3, 0, 2}, {0, 3, 2}, {17, 40, 24}}) {
    compare(product, {{m, k}, {k, n}});
    compare([](const Tensors& x) { return matmul(x[0].t(), x[1].t()); }, {{k, m}, {n, k}});
    compare([](const Tensors& x) { return linear(x[0], x[1], x[2]); }, {{m, k}, {n, k}, {n}});
  }
  compare(product, {{3, 4, 5}, {3, 5, 6}});
  compare(product, {{4, 5}, {3, 5, 6}});
  compare([](const Tensors& x) { return matmul(x[0].narrow(1, 1, 8), x[1].narrow(1, 3, 8)); },
          {{6, 11}, {8, 16}});
  compare([](const Tensors& x) { return matmul(x[0].expand({4, 5}), x[1]); }, {{1, 5}, {5, 3}});
}

TEST_CASE("epilogues agree with the CPU") {
  compare(block, block_shapes(sized(40, 512), sized(16, 256), sized(32, 1024)));
  compare(block, block_shapes(5, 7, 13));
  compare(block, block_shapes(1100, 3, 2));  // a bias's gradient in three rounds
  compare(
      [](const Tensors& x) {
        return linear(x[0], x[1], x[2], {.residual = x[3].to(DType::float32)});
      },
      {{9, 16}, {8, 16}, {8}, {9, 8}});
}

struct Head {
  int64_t rows;
  int64_t width;
  int64_t classes;
  double sharpness = 1;
  bool trains_hidden = true;
  bool trains_weight = true;
  int64_t ignores_every = 5;
};

// The loss is compared as closely as fp32 logits allow.
void compare_head(const Head& h) {
  CAPTURE(h.rows, h.width, h.classes, h.sharpness, h.trains_hidden, h.trains_weight);
  const auto compute = [&] {
    const Tensor hidden = (random_tensor({h.rows, h.width}, 1) * h.sharpness)
                              .to(DType::bfloat16)
                              .requires_grad_(h.trains_hidden);
    const Tensor weight = (random_tensor({h.classes, h.width}, 2) * (3 / std::sqrt(h.width)))
                              .to(DType::bfloat16)
                              .requires_grad_(h.trains_weight);
    std::vector<int64_t> targets(h.rows);
    for (int64_t i = 0; i < h.rows; ++i) {
      targets[i] = (i + 1) % h.ignores_every == 0 ? -100 : (h.classes - 1 + i * 37) % h.classes;
    }
    const Tensor loss = linear_cross_entropy(hidden, weight, index_tensor(targets, {h.rows}));
    loss.backward();
    const NoGrad no_grad;
    CHECK(same_bits(linear_cross_entropy(hidden, weight, index_tensor(targets, {h.rows})), loss));
    return Tensors{loss.detach(), h.trains_hidden ? hidden.grad() * h.rows : zeros({}),
                   h.trains_weight ? weight.grad() * (h.rows / h.sharpness) : zeros({})};
  };
  const Tensors expected = compute();
  on_cuda([&] {
    const Tensors actual = compute();
    check_close(actual[0], expected[0], {1e-5, 0});
    check_close(actual[1], expected[1], {2e-2, 5e-2 / std::sqrt(h.width)});
    check_close(actual[2], expected[2], {2e-2, 3e-2 * std::sqrt(1 + h.rows / h.classes)});
  });
}

TEST_CASE("the output layer without stored logits agrees with the CPU, however wrong the model") {
  for (const double sharpness : {1, 8, 300}) {  // the last is past where the weights overflow
    compare_head({sized(140, 1500), sized(8, 136), sized(203, 50257), sharpness});
    compare_head({sized(128, 9001), 8, 8, sharpness});
  }
}

TEST_CASE("it also does so with one gradient, without targets, and for wide rows") {
  compare_head({.rows = 130, .width = 8, .classes = 20, .trains_hidden = false});
  compare_head({.rows = 130, .width = 8, .classes = 20, .trains_weight = false});
  compare_head({.rows = 130, .width = 8, .classes = 20, .ignores_every = 1});
  compare_head({sized(130, 2500), sized(72, 1032), sized(72, 1100)});
}

TEST_CASE("the output layer agrees with the CPU, for a vocabulary of any size") {
  const int64_t rows = sized(6, 700);
  const int64_t width = sized(8, 16);
  for (const int64_t classes : {sized(139, 50257), sized(24, 50304)}) {
    const auto loss = [&](const Tensors& x) {
      return linear_cross_entropy(x[0], x[1], arange(rows, DType::int64));
    };
    compare(loss, {{rows, width}, {classes, width}});
  }
}

TEST_CASE("GPT-2's output layer takes 4,096 rows of a large 16-bit batch at once") {
  const Device meta = Device::meta;
  const Tensor hidden = empty({32768, 768}, DType::bfloat16, meta);
  const Tensor weight = empty({50304, 768}, DType::bfloat16, meta);
  const Tensor targets = empty({32768}, DType::int64, meta);
  const auto rows_held = [&] {
    reset_peak_memory(meta);
    const int64_t before = memory_stats(meta).now.total;
    linear_cross_entropy(hidden, weight, targets);
    return (memory_stats(meta).at_peak.total - before) / (50304 * 4);
  };
  CHECK(rows_held() == 1024);  // enough, where the weight has no gradient
  weight.requires_grad_();
  // Beside the logits lie their gradients in 16 bits, and the weight's in 32.
  CHECK(rows_held() == 4096 + 4096 / 2 + 768);
}

TEST_CASE("convolutions agree with the CPU") {
  const int64_t channels = sized(2, 32);
  compare(convolution({.padding = 1}),
          {{2, channels, 6, 5}, {2 * channels, channels, 3, 3}, {2 * channels}});
  compare(convolution({.stride = {2, 1}, .padding = {0, 2}, .dilation = {1, 2}, .groups = 2}),
          {{1, 4, 8, 7}, {6, 2, 3, 2}, {6}});
  compare([](const Tensors& x) { return conv_transpose2d(x[0], x[1], x[2], {.stride = 2}, 1); },
          {{2, 3, 4, 3}, {3, 2, 3, 3}, {2}});
}

TEST_CASE("where the libraries refuse what is optional, the results are still right") {
  SKIP_UNLESS(cuda_is_emulated(), "only the emulation refuses on request");
  const Emulating refusals("LOCKSTEP_EMULATION_REFUSES");
  compare(block, block_shapes(10, 8, 24));
  compare(convolution({}), {{1, 2, 4, 4}, {3, 2, 2, 2}, {3}});
}

}  // namespace
}  // namespace lockstep::testing::libraries_test
