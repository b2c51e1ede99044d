// Sizes are chosen to cross the kernels' packs, teams, chunks and pieces.
#include <cmath>

#include "autograd/tape/arrays.hpp"
#include "kernels/loss/output_loss.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/batch_norm.hpp"
#include "lockstep/autograd/ops/embedding.hpp"
#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/autograd/ops/normalization.hpp"
#include "lockstep/autograd/ops/pooling.hpp"
#include "lockstep/autograd/ops/rotary.hpp"
#include "lockstep/autograd/ops/softmax.hpp"
#include "lockstep/autograd/ops/swiglu.hpp"
#include "tests/cuda/against_cpu.hpp"

namespace lockstep::testing::layer_kernels_test {
namespace {

using namespace kernels;
using Catch::Contains;

TEST_CASE("layer and RMS norms, for rows of a warp, of a block and of several") {
  const DType dtype = each_float_type();
  const Shape shape =
      GENERATE(Shape{0, 8}, Shape{70, 13}, Shape{37, 768}, Shape{5, 1101}, Shape{3, 4500});
  INFO(to_string(shape) << " of " << to_string(dtype));
  const Shape row{shape[1]};
  check_against_cpu(
      [&] {
        const Tensor x = leaf(shape, 1, dtype, 2, 5), weight = leaf(row, 2, dtype),
                     bias = leaf(row, 3, dtype);
        // The residual makes the norm add to a gradient that is already there.
        return with_gradients(layer_norm(x, row, weight, bias) + x * 0.5, {x, weight, bias});
      },
      tolerance_of(dtype));
  check_against_cpu(
      [&] {
        const Tensor x = leaf(shape, 1, dtype), weight = leaf(row, 2, dtype);
        Tensors results = with_gradients(rms_norm(x, row), {x});
        results.push_back(with_gradients(rms_norm(x.detach(), row, weight), {weight})[1]);
        return results;
      },
      tolerance_of(dtype));
}

TEST_CASE("alignment changes no bit of a norm or a softmax") {
  const DType dtype = each_float_type();
  on_device(Device::cuda, [&] {
    const auto results = [&](const Tensor& x) {
      return with_gradients(softmax(layer_norm(x, {1048}), 1), {x});
    };
    const Tensor x = leaf({3, 1048}, 1, dtype);
    const Tensors aligned = results(x), shifted = results(misaligned(x).detach().requires_grad_());
    CHECK(same_bits(aligned[0], shifted[0]));
    CHECK(same_bits(aligned[1], shifted[1]));
  });
}

TEST_CASE("a bag of ids shares one row of the gradient, with the bits of a row for each") {
  const auto check = [] {
    const Tensor table = random_tensor({7, 150}, 1).requires_grad_();
    const Tensor ids = (random_tensor({2, 30, 3}, 2, 0, 7)).to(DType::int64);
    const Tensor shared = random_tensor({2, 30, 1, 150}, 3).expand({2, 30, 3, 150});
    const auto gradient = [&](const Tensor& seed) {
      return grad(embedding(ids, table), table, {.grad_outputs = {seed}});
    };
    CHECK(same_bits(gradient(shared), gradient(shared.contiguous())));
  };
  check();
  on_cuda(check);
}

TEST_CASE("embeddings add the rows of repeated ids in the CPU's order") {
  const DType dtype = each_float_type();
  const auto& [count, rows, width] = GENERATE(
      table<int64_t, int64_t, int64_t>({{0, 3, 8}, {64, 1, 5}, {40, 30, 300}, {1100, 9, 16}}));
  check_against_cpu(
      [&, count = count, rows = rows, width = width] {
        const Tensor table = leaf({rows, width}, 1, dtype);
        return with_gradients(embedding(random_indices({count}, 2, rows), table), {table});
      },
      kExactly);
}

TEST_CASE("softmax and cross-entropy, for rows of a warp and of a block") {
  const DType dtype = each_float_type();
  const int64_t classes = GENERATE(3, 300, 2501);
  const double option = GENERATE(0.0, 0.2);
  check_against_cpu(
      [&] {
        const Tensor x = leaf({10, classes}, 1, dtype, -5, 5),
                     logits = leaf({10, classes}, 2, dtype, -5, 5);
        Tensors results =
            with_gradients(option > 0 ? log_softmax(x * 0.25, 1) : softmax(x, 1), {x});
        const Tensor loss = cross_entropy(
            logits, random_indices({10}, 3, classes),
            {.ignore_index = 1, .reduction = Reduction::none, .label_smoothing = option});
        for (const Tensor& result : with_gradients(loss, {logits})) results.push_back(result);
        return results;
      },
      tolerance_of(dtype));
}

TEST_CASE("a softmax copes with extreme values, and hides no NaN") {
  check_against_cpu(
      [] {
        const Tensor x =
            tensor(std::vector<float>{1e30F, -1e30F, 0, -INFINITY, -INFINITY, -INFINITY, 1,
                                      -INFINITY, 2, 1, NAN, 2, 1, INFINITY, 2},
                   Shape{5, 3});
        return Tensors{softmax(x, 1), log_softmax(x, 1)};
      },
      {});
}

TEST_CASE("the output loss, up to GPT-2's vocabulary") {
  const DType dtype = each_float_type();
  const int64_t classes = GENERATE(11, 50257);
  const int64_t rows = classes > 100 ? 3 : 20;
  check_against_cpu(
      [&] {
        const Device device = default_device();
        const Tensor logits = random_tensor({rows, classes + 15}, 1, -9, 9).narrow(1, 0, classes);
        const Tensor grad = dtype == DType::float32 ? logits : empty({rows, classes}, dtype);
        const Tensor targets = random_indices({rows}, 2, classes);
        targets.select(0, 0).fill_(classes - 1);
        targets.select(0, 1).fill_(-100);
        const Tensor share = empty({}), losses = empty({rows}), scaled = empty({rows}, dtype);
        launch(device, TargetShare{targets, -100, classes, share});
        launch(device, RowCrossEntropy{logits, targets, -100, losses, grad, share});
        launch(device, ScaleBy{losses, share, scaled});
        return Tensors{share, losses, grad, scaled};
      },
      {tolerance_of(dtype).rtol, 1e-7});
}

TEST_CASE("ids and targets out of range are reported, and touch no memory") {
  on_cuda([] {
    const Tensor wrong = index_tensor({1, 1 << 30});
    const Tensor table = leaf({2, 8}, 1, DType::float32);
    const auto gradient = [&](const Tensor& output) {
      return with_gradients(output, {table})[1].to_vector<float>();
    };
    CHECK_THROWS_WITH(gradient(embedding(wrong, table)),
                      Contains("id 1073741824 (element 1 of the ids)"));
    CHECK_THROWS_WITH(gradient(cross_entropy(table, wrong)),
                      Contains("target number 1 is 1073741824"));
    const Tensor share = empty({}), losses = empty({2}), logits = zeros({2, 8});
    launch(Device::cuda, TargetShare{wrong, -100, 8, share});
    launch(Device::cuda, RowCrossEntropy{logits, wrong, -100, losses, logits, share});
    CHECK_THROWS_WITH(losses.to_vector<float>(), Contains("target 1073741824 (element 1"));
  });
}

TEST_CASE("rotary positions and SwiGLU") {
  const DType dtype = each_float_type();
  const int64_t width = GENERATE(6, 32);
  check_against_cpu(
      [&] {
        const Tensor x = leaf({2, 17, 10, width}, 1, dtype),
                     up = leaf({2, 10, 17, width}, 2, dtype);
        const Tensor positions = width > 6 ? random_indices({2, 17}, 3, 100000) : Tensor();
        const Tensor turned =
            rotary_embedding(x.transpose(1, 2), random_tensor({width / 2}, 4, 0, 1), positions);
        return with_gradients(swiglu(turned, up), {x, up});
      },
      tolerance_of(dtype));
}

TEST_CASE("pooling, with ties, overlaps, gaps and padding") {
  const DType dtype = each_float_type();
  const std::function<Tensor(const Tensor&)> pools[] = {
      [](const Tensor& x) {
        return max_pool2d(x, 3, {.stride = 2, .padding = 1, .ceil_mode = true});
      },
      [](const Tensor& x) {
        return max_pool2d(x, {2, 1}, {.stride = 3});
      },
      [](const Tensor& x) {
        return avg_pool2d(x, 3, {.stride = 2, .padding = 1, .ceil_mode = true});
      },
      [](const Tensor& x) {
        return avg_pool2d(x, {2, 4}, {.stride = 1, .padding = 1, .count_include_pad = false});
      },
      [](const Tensor& x) {
        return adaptive_avg_pool2d(x, {4, 20});
      },
      [](const Tensor& x) {
        return adaptive_avg_pool2d(x, {2, 1});
      }};
  for (const auto& pool : pools) {
    check_against_cpu(
        [&] {
          const Tensor x = random_indices({2, 5, 11, 14}, 1, 6).to(dtype).requires_grad_();
          return with_gradients(pool(x), {x});
        },
        tolerance_of(dtype));
  }
}

TEST_CASE("batch norm, for short runs and for channels in pieces") {
  const DType dtype = each_float_type();
  const Shape shape = GENERATE(Shape{9, 5}, Shape{3, 4, 5, 7}, Shape{3, 2, 56, 56});
  const bool training = GENERATE(true, false);
  Tolerance tolerance = tolerance_of(dtype);
  tolerance.atol *= 8;
  check_against_cpu(
      [&] {
        const Shape channels{shape[1]};
        const Tensor x = leaf(shape, 1, dtype, 3, 6), weight = leaf(channels, 2, dtype),
                     bias = leaf(channels, 3, dtype);
        const Tensor mean = random_tensor(channels, 4, 4, 5),
                     variance = random_tensor(channels, 5, 1, 2);
        Tensors results = with_gradients(
            batch_norm(x, mean, variance, weight, bias, {.training = training}), {x, weight, bias});
        results.insert(results.end(), {mean, variance});
        return results;
      },
      tolerance);
}

}  // namespace
}  // namespace lockstep::testing::layer_kernels_test
