#include "lockstep/autograd/ops/linear.hpp"

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/fixtures.hpp"

namespace lockstep::testing::linear_test {
namespace {

Tensor tied_residual_layers(Call x) {
  const Tensor y = linear(x[0], x[1], x[2], {.residual = x[0]});
  return linear(y, x[1], x[2], {.residual = y});
}

Tensor feed_forward_of(Call x) {
  return feed_forward(x[0], x[1], x[3], x[2], x[4], {.residual = x[5]});
}

/// The inputs of feed_forward_of().
FixtureCall layers_in(DType dtype) {
  FixtureCall call;
  for (const Shape& shape : {Shape{3, 5, 8}, {19, 8}, {8, 19}, {19}, {8}, {3, 5, 8}}) {
    const Tensor values = random_tensor(shape, call.inputs.size(), -0.5, 0.5);
    call.inputs.push_back(values.to(dtype).requires_grad_());
  }
  return call;
}

TEST_CASE("matrix products agree with PyTorch") {
  constexpr Tolerance kLongSums{1e-5, 2e-5};
  check_fixtures("linear",
                 {{"matmul", [](Call x) { return matmul(x[0], x[1]); }},
                  {"bmm", [](Call x) { return bmm(x[0], x[1]); }},
                  {"cube", [](Call x) { return matmul(matmul(x[0], x[0]), x[0]); }, kLongSums},
                  {"linear", [](Call x) { return linear(x[0], x[1], x[2], {.residual = x[3]}); }},
                  {"tied_residual_layers", tied_residual_layers, kLongSums},
                  {"feed_forward", feed_forward_of, kLongSums}});
}

TEST_CASE("two passes through feed_forward give exactly twice the gradient") {
  const FixtureCall x = layers_in(DType::float32);
  const Tensor loss = square(feed_forward_of(x)).sum();
  loss.backward({.retain_graph = true});
  Tensors doubled;
  for (const Tensor& input : x.inputs) doubled.push_back(input.grad() * 2);
  loss.backward();
  for (size_t i = 0; i < doubled.size(); ++i) CHECK(same_bits(x[i].grad(), doubled[i]));
}

TEST_CASE("16-bit layers follow fp32") {
  const DType dtype = GENERATE(DType::bfloat16, DType::float16);
  const bool create_graph = GENERATE(false, true);
  const Tolerance rounding =
      dtype == DType::bfloat16 ? Tolerance{0.02, 0.04} : Tolerance{0.003, 0.005};
  const FixtureCall wide = layers_in(DType::float32);
  const FixtureCall narrow = layers_in(dtype);
  const Tensor expected = feed_forward_of(wide);
  const Tensor actual = feed_forward_of(narrow);
  CHECK(actual.dtype() == dtype);
  check_close(actual, expected, rounding);
  expected.sum().backward();
  actual.sum().backward({.create_graph = create_graph});
  for (size_t i = 0; i < wide.inputs.size(); ++i) {
    check_close(narrow[i].grad(), wide[i].grad(), rounding);
    narrow[i].zero_grad();  // a recorded gradient holds its own leaf
  }

  CHECK(linear(wide[0], narrow[1]).dtype() == dtype);
  CHECK(matmul(wide[0], narrow[2]).dtype() == DType::float32);
  const Tensor with_wide_residual =
      feed_forward(wide[0], narrow[1], narrow[3], narrow[2], narrow[4], {.residual = wide[5]});
  CHECK(with_wide_residual.dtype() == DType::float32);
  check_close(with_wide_residual, expected, rounding);
}

TEST_CASE("broadcast operands are multiplied as their copies would be") {
  const Tensor a = random_tensor({1, 1, 4}, 1).expand({2, 3, 4});
  const Tensor b = random_tensor({4, 1}, 2).expand({2, 4, 5});
  CHECK(same_bits(bmm(a, b), bmm(a.clone(), b.clone())));
  const Tensor weight = random_tensor({4, 4}, 3);
  const Tensor bias = random_tensor({1}, 4).expand({4});
  CHECK(same_bits(linear(a, weight, bias, {.residual = a}),
                  linear(a.clone(), weight, bias.clone(), {.residual = a.clone()})));
}

TEST_CASE("Linear starts within its bound and applies its parameters") {
  Linear layer(16, 40);
  const std::vector<float> weights = layer.weight.to_vector();
  const auto [least, most] = std::minmax_element(weights.begin(), weights.end());
  CHECK((*least >= -0.25F && *least < -0.24F && *most > 0.24F && *most <= 0.25F));
  const Tensor x = random_tensor({3, 16}, 1);
  check_close(layer(x), matmul(x, layer.weight.t()) + layer.bias);
  CHECK(Linear(2, 3, {.bias = false}).parameters().size() == 1);
  CHECK_THROWS_WITH(Linear(-1, 3), mentions("-1 inputs"));
}

TEST_CASE("bad operands are refused with their shapes") {
  const Tensor m = zeros({2, 3});
  CHECK_THROWS_WITH(matmul(m, m), mentions("3 columns and the right 2 rows"));
  CHECK_THROWS_WITH(matmul(zeros({2, 1, 1}), zeros({3, 1, 1})), mentions("do not broadcast"));
  CHECK_THROWS_WITH(matmul(zeros({}), m), mentions("must both have an axis"));
  CHECK_THROWS_WITH(matmul(index_tensor({1, 2}), m), mentions("int64"));
  CHECK_THROWS_WITH(bmm(m, m.t()), mentions("three axes"));
  CHECK_THROWS_WITH(linear(m, m.t()), mentions("takes 2 features"));
  CHECK_THROWS_WITH(linear(m, zeros({3})), mentions("[out, in]"));
  CHECK_THROWS_WITH(linear(m, m, zeros({3})), mentions("needs one of shape [2]"));
  CHECK_THROWS_WITH(linear(m, m, {}, {.residual = m}), mentions("the result [2, 2]"));
  CHECK_THROWS_WITH(linear(index_tensor({1, 2, 3}), m), mentions("int64"));
  CHECK_THROWS_WITH(linear(m, Tensor()), mentions("undefined"));
  CHECK_THROWS_WITH(feed_forward(m, m, {}, m, {}), mentions("takes 3 features"));
  CHECK_THROWS_WITH(feed_forward(m, m, {}, m.t().to(DType::bfloat16), {}), mentions("one type"));
}

}  // namespace
}  // namespace lockstep::testing::linear_test
