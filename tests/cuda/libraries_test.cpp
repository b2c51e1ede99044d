// Products, attention and convolution on cuda against the CPU, with their gradients.
#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "lockstep/autograd/ops/attention.hpp"
#include "lockstep/autograd/ops/convolution.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/linear_cross_entropy.hpp"
#include "lockstep/runtime/memory.hpp"
#include "lockstep/runtime/random.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "runtime/philox.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::libraries_test {
namespace {

using Function = std::function<Tensor(const Tensors&)>;

// The result and each input's gradient.
Tensors evaluate(const Function& function, const std::vector<Shape>& shapes, DType dtype) {
  manual_seed(3);
  Tensors inputs;
  for (const Shape& shape : shapes) {
    inputs.push_back(random_tensor(shape, inputs.size()).to(dtype).requires_grad_());
  }
  const Tensor output = function(inputs);
  output.backward(random_tensor(output.shape(), 99).to(output.dtype()));
  Tensors results{output.detach()};
  for (const Tensor& input : inputs) results.push_back(input.grad());
  return results;
}

void compare_in(DType dtype, const Function& function, const std::vector<Shape>& shapes) {
  const Tensors expected = evaluate(function, shapes, dtype);
  const double share = dtype == DType::float32 ? 2e-5 : dtype == DType::float16 ? 3e-3 : 2e-2;
  Tensors first;
  const auto compare = [&] {
    const Tensors actual = evaluate(function, shapes, dtype);
    if (first.empty()) first = actual;
    for (size_t i = 0; i < actual.size(); ++i) {
      INFO(to_string(dtype) << ", result " << i << " for the shape " << to_string(shapes[0]));
      float largest = 0;
      for (const float value : expected[i].to_vector())
        largest = std::max(largest, std::abs(value));
      CHECK(actual[i].dtype() == expected[i].dtype());
      check_close(actual[i], expected[i], {0, share * largest});
      CHECK(same_bits(actual[i], first[i]));
    }
  };
  on_cuda(compare);
  if (cuda_is_emulated()) return;
  on_cuda(compare);  // a GPU has one order, so equal bits take a second run
}

void compare(const Function& function, const std::vector<Shape>& shapes) {
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    compare_in(dtype, function, shapes);
  }
}

// On a GPU, sizes at which the libraries choose their fast kernels.
int64_t sized(int64_t emulated, int64_t real) { return cuda_is_emulated() ? emulated : real; }

Tensor product(const Tensors& x) { return matmul(x[0], x[1]); }

Tensor block(const Tensors& x) {
  return feed_forward(x[0], x[1], x[2], x[3], x[4], {.residual = x[5]});
}

std::vector<Shape> block_shapes(int64_t rows, int64_t width, int64_t hidden) {
  return {{rows, width}, {hidden, width}, {hidden}, {width, hidden}, {width}, {rows, width}};
}

Function attention(const AttentionOptions& options) {
  return [=](const Tensors& x) { return scaled_dot_product_attention(x[0], x[1], x[2], options); };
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

TEST_CASE("GELU in our own product agrees with the CPU, in whole tiles and in parts of them") {
  compare_in(DType::bfloat16, block, block_shapes(sized(130, 9001), sized(8, 200), sized(200, 1000)));
  compare_in(DType::bfloat16, block, block_shapes(128, 8, 8));
}

// The loss is compared as closely as fp32 logits allow.
TEST_CASE("the output layer without stored logits agrees with the CPU, however wrong the model") {
  const int64_t rows = sized(140, 1500);
  const int64_t width = sized(8, 136);
  const int64_t classes = GENERATE(3, sized(203, 50257));
  const double sharpness = GENERATE(1, 8, 300);  // the last is past where the weights overflow
  CAPTURE(classes, sharpness);
  const auto compute = [&] {
    const Tensor hidden = (random_tensor({rows, width}, 1) * sharpness).to(DType::bfloat16).requires_grad_();
    const Tensor weight = (random_tensor({classes, width}, 2) * (3 / std::sqrt(width))).to(DType::bfloat16).requires_grad_();
    std::vector<int64_t> targets(rows);
    for (int64_t i = 0; i < rows; ++i) targets[i] = i % 5 == 4 ? -100 : (classes - 1 + i * 37) % classes;
    const Tensor loss = linear_cross_entropy(hidden, weight, index_tensor(targets, {rows}));
    loss.backward();
    const NoGrad no_grad;
    CHECK(same_bits(linear_cross_entropy(hidden, weight, index_tensor(targets, {rows})), loss));
    return Tensors{loss.detach(), hidden.grad() * rows, weight.grad() * (rows / sharpness)};
  };
  const Tensors expected = compute();
  on_cuda([&] {
    const Tensors actual = compute();
    check_close(actual[0], expected[0], {1e-5, 0});
    check_close(actual[1], expected[1], {2e-2, 5e-2 / std::sqrt(width)});
    check_close(actual[2], expected[2], {2e-2, classes == 3 ? 2e-2 * std::sqrt(rows) : 3e-2});
  });
}

TEST_CASE("the output layer agrees with the CPU, for a vocabulary of any size") {
  const int64_t rows = sized(6, 700);
  const int64_t width = sized(8, 16);
  for (const int64_t classes : {sized(19, 50257), sized(24, 50304)}) {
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
  reset_peak_memory(meta);
  const int64_t before = memory_stats(meta).now.total;
  linear_cross_entropy(hidden, weight, targets);
  CHECK((memory_stats(meta).at_peak.total - before) / (50304 * 4) == 4096);
}

TEST_CASE("attention agrees with the CPU") {
  const int64_t time = sized(70, 512);
  const Shape heads{2, 2, time, sized(8, 64)};
  compare(attention({.is_causal = true}), {heads, heads, heads});
  compare(attention({.scale = 0.3, .enable_gqa = true}),
          {{1, 4, 9, 16}, {1, 2, time, 16}, {1, 2, time, 16}});
  compare([](const Tensors& x) { return packed_attention(x[0], 2, {.is_causal = true}); },
          {{2, sized(12, 1024), 3 * 2 * sized(8, 64)}});
  const Shape wide{1, 1, 5, 136};
  compare(attention({}), {wide, wide, wide});
}

TEST_CASE("attention's gradient is taken in parts, of the batch or of one sample's heads") {
  const Function grouped = attention({.is_causal = true, .enable_gqa = true});
  const int64_t width = sized(8, 16);
  for (const auto& [samples, time] :
       {std::pair{5, sized(21, 3000)}, std::pair{2, sized(36, 7168)}}) {
    const Shape keys{samples, 3, time, width};
    compare_in(DType::bfloat16, grouped, {{samples, 6, time, width}, keys, keys});
  }
}

TEST_CASE("attention's gradient is finite where all scores are very low") {
  const bool causal = GENERATE(false, true);
  const Shape heads{1, 1, 64, 16};
  on_cuda([&] {
    const Tensor query = full(heads, 1, DType::bfloat16).requires_grad_();
    const Tensor key = full(heads, -30, DType::bfloat16);
    const Tensor output = attention({.is_causal = causal})({query, key, key});
    output.backward(full(heads, 1, DType::bfloat16));
    CHECK(std::ranges::all_of(query.grad().to_vector(), [](float x) { return std::isfinite(x); }));
  });
}

TEST_CASE("the attention that cuDNN cannot do agrees with the CPU, dropout masks included") {
  const Shape heads{2, 1, 131, 5};
  compare_in(DType::float32, attention({.dropout_p = 0.3}), {heads, heads, heads});
  const Shape even{1, 2, 66, 8};
  compare_in(DType::bfloat16, attention({.dropout_p = 0.5, .is_causal = true}), {even, even, even});
  compare(attention({.is_causal = true, .query_offset = 63}), {{1, 2, 3, 8}, even, even});
  const auto with_documents = [](int64_t length) -> Function {
    return [=](const Tensors& x) {
      std::vector<int64_t> starts(2 * 131);
      for (int64_t i = 0; i < 2 * 131; ++i) starts[i] = length > 0 ? i % 131 / length * length : 7;
      return attention({.is_causal = true, .document_starts = index_tensor(starts, Shape{2, 131})})(
          x);
    };
  };
  compare_in(DType::float32, with_documents(35), {heads, heads, heads});
  on_cuda([&] {
    CHECK_THROWS_WITH(
        evaluate(with_documents(0), {heads, heads, heads}, DType::float32)[0].to_vector(),
        mentions("document_starts is 7"));
  });
}

TEST_CASE("attention on tensor cores agrees with the CPU for any lengths, masks and dropout") {
  const uint64_t seed = GENERATE(range(0, static_cast<int>(sized(8, 96))));
  auto next = [&, asked = 0](int64_t count) mutable { return static_cast<int64_t>(mix(seed, asked++) % count); };
  const int64_t queries = 1 + next(sized(150, 700));
  const int64_t offset = next(3) == 0 ? next(sized(70, 300)) : 0;
  const bool causal = next(4) > 0;
  const int64_t keys = causal ? queries + offset : 1 + next(sized(150, 700));
  const int64_t width = 8 * (1 + next(16));
  const int64_t group = 1 + next(2);
  const int64_t kv_heads = 1 + next(sized(1, 3));
  const int64_t samples = 1 + next(sized(1, 3));
  const double dropout = next(2) == 0 ? 0.3 : 0;
  std::vector<int64_t> starts;
  if (causal && offset == 0 && next(2) == 0) {
    for (int64_t i = 0; i < samples * queries; ++i) {
      starts.push_back(i % queries == 0 || next(queries / 3 + 1) == 0 ? i % queries : starts.back());
    }
  }
  CAPTURE(queries, keys, offset, causal, width, group, kv_heads, samples, dropout, starts.size());
  const auto attend = [&](const Tensors& x) {
    AttentionOptions options{.dropout_p = dropout, .is_causal = causal, .enable_gqa = true};
    options.query_offset = causal ? offset : 0;
    if (!starts.empty()) options.document_starts = index_tensor(starts, Shape{samples, queries});
    return scaled_dot_product_attention(x[0] * 8, x[1], x[2], options);
  };
  const Shape of_keys{samples, kv_heads, keys, width};
  compare_in(next(2) == 0 ? DType::bfloat16 : DType::float16, attend,
             {{samples, kv_heads * group, queries, width}, of_keys, of_keys});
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
  if (!cuda_is_emulated()) return;
  setenv("LOCKSTEP_EMULATION_REFUSES", "1", 1);
  compare(block, block_shapes(10, 8, 24));
  const Shape heads{1, 2, 10, 8};
  compare(attention({.is_causal = true}), {heads, heads, heads});
  compare(convolution({}), {{1, 2, 4, 4}, {3, 2, 2, 2}, {3}});
  unsetenv("LOCKSTEP_EMULATION_REFUSES");
}

}  // namespace
}  // namespace lockstep::testing::libraries_test
