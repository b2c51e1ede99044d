#include "lockstep/autograd/functional.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/gradcheck.hpp"
#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/nn/containers.hpp"
#include "lockstep/nn/functional_call.hpp"
#include "lockstep/nn/modules/activation.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "lockstep/nn/recompute.hpp"
#include "lockstep/runtime/rng_state.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::functional_test {
namespace {

Tensor curved(const Tensors& x) { return sin(matmul(x[0], x[1])) * x[0].sum(); }

Tensors moved(const Tensors& x, const Tensors& v, double distance) {
  return {x[0] + v[0] * distance, x[1] + v[1] * distance, x[2]};
}

TEST_CASE("vjp, jvp and hvp equal finite differences, and are zero for an unused input") {
  const NoGrad no_grad;
  const Tensors x = {random_tensor({2, 3}, 1), random_tensor({3, 2}, 2), ones({1})};
  const Tensors v = {random_tensor({2, 3}, 3), random_tensor({3, 2}, 4), ones({1})};
  const Tensor u = random_tensor({2, 2}, 5);
  constexpr double kStep = 1e-2;
  constexpr Tolerance kRough{1e-2, 2e-3};

  const auto [output, tangent] = jvp(curved, x, v);
  CHECK(same_bits(output, curved(x)));
  check_close(tangent, (curved(moved(x, v, kStep)) - curved(moved(x, v, -kStep))) / (2 * kStep),
              kRough);
  const Tensors pulled = vjp(curved, x, u).product;
  check_close((pulled[0] * v[0]).sum() + (pulled[1] * v[1]).sum(), (tangent * u).sum(), {1e-4});
  check_close(pulled[2], {0.0F});

  const auto scalar = [&](const Tensors& in) { return (curved(in) * u).sum(); };
  const Tensors product = hvp(scalar, x, v).product;
  const Tensors ahead = vjp(curved, moved(x, v, kStep), u).product;
  const Tensors behind = vjp(curved, moved(x, v, -kStep), u).product;
  for (int i = 0; i < 3; ++i) check_close(product[i], (ahead[i] - behind[i]) / (2 * kStep), kRough);
  CHECK_THROWS_WITH(hvp(curved, x, v), mentions("scalar"));
  CHECK_THROWS_WITH(jvp(curved, x, {v[1], v[0], v[2]}), mentions("v has the shape [3, 2]"));
}

TEST_CASE("with create_graph, a product can be differentiated") {
  const Tensors v = {random_tensor({2, 3}, 3), random_tensor({3, 2}, 4)};
  const auto tangent = [&](const Tensors& x) {
    return jvp(curved, x, v, {.create_graph = true}).product;
  };
  CHECK_NOTHROW(gradcheck(tangent, {random_tensor({2, 3}, 1).requires_grad_(),
                                    random_tensor({3, 2}, 2).requires_grad_()}));
}

TEST_CASE("functional_call differentiates through an inner step, also with recompute") {
  Sequential model;
  const Linear& first = model.add<Linear>(3, 3);
  model.add<Tanh>();
  apply_recompute(model, {Recompute::kAllBlocks});
  const Tensor x = random_tensor({4, 3}, 1);
  const auto adapted_loss = [&](const std::function<Tensor(const Tensor&)>& forward) {
    const Tensor slope =
        grad(square(forward(first.weight)).sum(), first.weight, {.create_graph = true});
    return grad(forward(first.weight - slope * 0.1).sum(), first.weight);
  };
  const Tensor before = model(x);
  check_close(adapted_loss([&](const Tensor& w) {
                return functional_call(model, {{"0.weight", w}}, x);
              }),
              adapted_loss([&](const Tensor& w) { return tanh(linear(x, w, first.bias)); }));

  const Tensor other = random_tensor({3, 3}, 2).requires_grad_();
  functional_call(model, {{"0.weight", other}}, x).sum().backward();
  check_close(other.grad(), grad(tanh(linear(x, other, first.bias)).sum(), other));
  CHECK_FALSE(first.weight.grad().defined());

  CHECK_THROWS_WITH(functional_call(model, {{"0.weight", other}}, ones({2})), mentions("linear"));
  CHECK_THROWS_WITH(functional_call(model, {{"weight", other}}, x), mentions("no 'weight'"));
  CHECK_THROWS_WITH(functional_call(model, {{"0.bias", other}}, x), mentions("[3, 3]"));
  CHECK(same_bits(model(x), before));
  CHECK(first.recomputes());
}

TEST_CASE("the random state can be put back") {
  const std::string state = get_rng_state();
  const Tensor first = randn({5});
  CHECK_FALSE(same_bits(randn({5}), first));
  set_rng_state(state + "\r\n");
  CHECK(same_bits(randn({5}), first));
  CHECK_THROWS_AS(set_rng_state("philox 1 2"), InputError);
}

}  // namespace
}  // namespace lockstep::testing::functional_test
