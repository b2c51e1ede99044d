// Ops and their gradients give the pinned bits with every instruction set. scripts/check-bits runs
// this with other compilers and on Arm. The sizes are no multiples of any vector.
#include <bit>
#include <cmath>

#include "autograd/ops/recurrence.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/attention.hpp"
#include "lockstep/autograd/ops/batch_norm.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/convolution.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/dropout.hpp"
#include "lockstep/autograd/ops/embedding.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/linear_cross_entropy.hpp"
#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/normalization.hpp"
#include "lockstep/autograd/ops/pooling.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/autograd/ops/rotary.hpp"
#include "lockstep/autograd/ops/softmax.hpp"
#include "lockstep/autograd/ops/swiglu.hpp"
#include "lockstep/runtime/random.hpp"
#include "runtime/fail.hpp"
#include "runtime/philox.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"
#include "tests/support/pinned_recipes.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::same_bits_test {

/// One line for each op: a hash of its results and gradients in all floating-point types.
class Record {
 public:
  /// `shapes` are those of the random inputs.
  void add(const std::string& name, const std::vector<Shape>& shapes,
           const std::function<Tensor(const Tensors&)>& op) {
    manual_seed(1);
    hash_ = 0;
    for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
      Tensors inputs;
      for (const Shape& shape : shapes) inputs.push_back(randn(shape, dtype).requires_grad_());
      const Tensor result = op(inputs);
      absorb(result);
      (result * rand_like(result)).sum().backward();
      for (const Tensor& input : inputs) absorb(input.grad());
    }
    lines += fmt::format("{:016x} {}\n", hash_, name);
  }

  std::string lines;

 private:
  /// CPUs differ in the sign and payload of a NaN.
  void absorb(const Tensor& tensor) {
    for (const float value : tensor.to(DType::float32).to_vector<float>()) {
      hash_ = mix(hash_, std::isnan(value) ? 1 : std::bit_cast<uint32_t>(value));
    }
  }

  uint64_t hash_ = 0;
};

/// From subnormal to infinite, with zeros of both signs.
Tensor of_all_sizes(const Tensor& x) {
  const NoGrad no_grad;
  return pow(2, round(randn(x.shape()) * randn(x.shape()) * 40)).to(x.dtype());
}

void record_elementwise(Record& record) {
  const std::pair<const char*, Tensor (*)(const Tensor&)> functions[] = {
      {"exp", exp},
      {"expm1", expm1},
      {"log", log},
      {"log1p", log1p},
      {"sqrt", sqrt},
      {"rsqrt", rsqrt},
      {"sin", sin},
      {"cos", cos},
      {"tanh", tanh},
      {"erf", erf},
      {"floor", floor},
      {"ceil", ceil},
      {"round", round},
      {"sigmoid", sigmoid},
      {"silu", silu},
      {"gelu", gelu},
      {"gelu_tanh", gelu_tanh},
      {"relu", relu},
      {"reciprocal", reciprocal},
      {"elu", [](const Tensor& x) { return elu(x); }},
      {"softplus", [](const Tensor& x) { return softplus(x); }},
      {"pow", [](const Tensor& x) { return pow(abs(x), x / 3); }},
      {"maximum", [](const Tensor& x) { return maximum(x, 0); }},
      {"swiglu", [](const Tensor& x) { return swiglu(x, x); }},
      {"geglu", [](const Tensor& x) { return geglu_tanh(x, x); }},
      {"dropout", [](const Tensor& x) { return dropout(x, 0.3); }}};
  for (const auto& [name, function] : functions) {
    record.add(name, {{1003}}, [function = function](const Tensors& x) {
      return function(x[0] * of_all_sizes(x[0]));
    });
  }
}

void record_rows(Record& record) {
  using In = const Tensors&;
  const Shape rows{5, 1101};
  record.add("sum", {rows}, [](In x) { return sum(x[0], 1, true) + sum(x[0], 0); });
  record.add("var", {rows}, [](In x) {
    const Tensor length = norm(x[0], 3, 1);
    return var(x[0], 1) + length;
  });
  record.add("cumsum", {rows}, [](In x) { return cumsum(x[0], 1) + logsumexp(x[0]); });
  record.add("softmax", {rows}, [](In x) { return softmax(x[0], 1) * log_softmax(x[0], 1); });
  record.add("gumbel_softmax", {rows}, [](In x) { return gumbel_softmax(x[0]); });
  record.add("cross_entropy", {rows}, [](In x) {
    return cross_entropy(x[0], randint(0, 1101, {5}), {.label_smoothing = 0.1});
  });
  record.add("layer_norm", {{9, 77}, {77}, {77}},
             [](In x) { return layer_norm(x[0], {77}, x[1], x[2]); });
  record.add("rms_norm", {{9, 43}, {43}}, [](In x) { return rms_norm(x[0], {43}, x[1]); });
  record.add("embedding", {{7, 21}}, [](In x) { return embedding(randint(0, 7, {50}), x[0]); });
}

void record_products(Record& record) {
  using In = const Tensors&;
  record.add("linear", {{53, 403}, {37, 403}, {37}}, [](In x) { return linear(x[0], x[1], x[2]); });
  record.add("tiny_products", {{13, 51}, {51, 19}},
             [](In x) { return matmul(x[0] * 0x1p-64, x[1] * 0x1p-63); });
  record.add("feed_forward", {{50, 23}, {67, 23}, {67}, {23, 67}, {23}},
             [](In x) { return feed_forward(x[0], x[1], x[2], x[3], x[4], {.residual = x[0]}); });
  for (const double softcap : {0.0, 5.0}) {
    record.add(fmt::format("output_loss_{}", softcap), {{11, 13}, {1101, 13}}, [=](In x) {
      return linear_cross_entropy(x[0], x[1], randint(0, 3, {11}), 0, {.softcap = softcap});
    });
    record.add(fmt::format("attention_{}", softcap),
               {{1, 2, 77, 10}, {1, 1, 77, 10}, {1, 1, 77, 10}}, [=](In x) {
                 return scaled_dot_product_attention(x[0], x[1], x[2],
                                                     {.dropout_p = softcap / 10,
                                                      .is_causal = true,
                                                      .enable_gqa = true,
                                                      .window = softcap > 0 ? 9 : 0,
                                                      .softcap = softcap});
               });
  }
  record.add("rotary", {{1, 2, 33, 22}}, [](In x) { return rotary_embedding(x[0], rand({11})); });
  record.add("causal_convolution", {{2, 19, 21}, {21, 4}},
             [](In x) { return causal_convolution(x[0], x[1]); });
  record.add("delta_rule", {{1, 70, 27}, {1, 70, 1}, {1, 70, 1}}, [](In x) {
    return gated_delta_rule(x[0], -abs(x[1]), sigmoid(x[2]),
                            {.key_heads = 1, .key_width = 9, .value_width = 9});
  });
}

void record_images(Record& record) {
  using In = const Tensors&;
  const Shape images{2, 6, 11, 21};
  record.add("conv_strided", {images, {5, 6, 2, 5}, {5}},
             [](In x) { return conv2d(x[0], x[1], x[2], {.stride = 2, .padding = 1}); });
  record.add("conv_depthwise", {images, {6, 1, 3, 3}}, [](In x) {
    return conv2d(x[0], x[1], {}, {.stride = {1, 2}, .padding = 1, .groups = 6});
  });
  record.add("conv_winograd", {{2, 17, 12, 13}, {19, 17, 3, 3}, {19}},
             [](In x) { return conv2d(x[0], x[1], x[2], {.padding = 1}); });
  record.add("pooling", {images}, [](In x) {
    return avg_pool2d(x[0], {3, 19}) + max_pool2d(x[0], {3, 19});
  });
  record.add("batch_norm", {images, {6}, {6}},
             [](In x) { return batch_norm(x[0], {}, {}, x[1], x[2], {.training = true}); });
}

TEST_CASE("every instruction set gives the pinned bits of each op") {
  for_each_vector_target([] {
    Record record;
    record_elementwise(record);
    record_rows(record);
    record_products(record);
    record_images(record);
    REQUIRE(check_pinned("ops", record.lines));
  });
}

}  // namespace lockstep::testing::same_bits_test
