// What fixtures cannot show: types, shared memory, errors, printing, and the checker of gradients.
#include <cmath>
#include <random>
#include <sstream>

#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/gradcheck.hpp"
#include "lockstep/autograd/op.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "lockstep/nn/containers.hpp"
#include "lockstep/nn/modules/activation.hpp"
#include "lockstep/nn/modules/dropout.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::op_behaviour_test {
namespace {

using In = const Tensor&;
using enum DType;

TEST_CASE("results have the promoted type, and numbers widen only the kind") {
  const Tensor half = ones({2}, bfloat16), whole = ones({2}, int32), truth = ones({2}, boolean);
  CHECK((half * 2.5 + whole).dtype() == bfloat16);
  CHECK((half + half.to(float16)).dtype() == float32);
  CHECK((whole * 2).dtype() == int32);
  CHECK((whole * 2.0).dtype() == float32);
  CHECK((truth * truth).dtype() == boolean);
  CHECK(where(truth, 1.0, 0.0).dtype() == float32);
  CHECK(whole.sum().dtype() == int64);
  check_close(whole.mul_(3).add_(whole, 2).sub_(1), {8, 8});
  check_close(full({1}, 200, uint8) + 100, {44});
}

TEST_CASE("16-bit values and gradients are the fp32 ones, rounded") {
  const std::function<Tensor(In)> functions[] = {gelu,
                                                 silu,
                                                 exp,
                                                 [](In x) { return x / (x * x + 1); },
                                                 [](In x) { return var(x, 1); },
                                                 [](In x) { return logsumexp(x, 0); },
                                                 [](In x) { return cumsum(x, 0); }};
  for (DType dtype : {bfloat16, float16}) {
    const double step = dtype == bfloat16 ? 0x1p-7 : 0x1p-10;
    for (const auto& function : functions) {
      const Tensor narrow = random_tensor({5, 37}, 1).to(dtype).requires_grad_();
      const Tensor wide = narrow.detach().to(float32).requires_grad_();
      CHECK(function(narrow).dtype() == dtype);
      check_close(function(narrow), function(wide), {step, 1e-6});
      check_close(grad(function(narrow).sum(), narrow), grad(function(wide).sum(), wide),
                  {step, step});
    }
  }
}

TEST_CASE("reshape gives a view exactly where strides can, and always the same order") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    Tensor x = arange(2 * 4 * 6).view({2, 4, 6});
    x = trial % 3 == 0   ? x.transpose(random() % 3, random() % 3).unsqueeze(random() % 4)
        : trial % 3 == 1 ? x.slice(random() % 3, 0, 1 + random() % 6, 1 + random() % 2)
                         : x.narrow(random() % 3, 0, 1).expand({2, 4, 6});
    Shape shape;
    int64_t left = x.numel();
    for (int axis = 0; axis < 4; ++axis) {
      const int64_t size = 1 + random() % 4;
      if (left % size == 0) left /= size, shape.push_back(size);
    }
    shape.push_back(left);

    // Each value is its own offset, so strides exist if each axis has one constant difference.
    const Tensor copy = x.clone().view(shape);
    bool possible = true;
    for (int axis = 0; axis < shape.size(); ++axis) {
      const Tensor steps = copy.slice(axis, 1) - copy.slice(axis, 0, -1);
      possible &= steps.numel() == 0 || equal(max(steps), min(steps));
    }
    INFO(to_string(x.shape()) << to_string(x.strides()) << to_string(shape));
    CHECK(equal(x.reshape(shape), copy));
    if (possible) {
      CHECK(equal(x.view(shape), copy));
    } else {
      CHECK_THROWS_WITH(x.view(shape), mentions("use reshape()"));
    }
  }
}

TEST_CASE("a change in place reads overlapping memory before it writes") {
  const Tensor x = arange(3000.0);
  x.slice(0, 1) += x.slice(0, 0, -1);
  check_close(x.slice(0, 1), arange(1.0, 5998, 2));
}

TEST_CASE("the gradient of a slice leaves a gradient that others hold alone") {
  const Tensor x = zeros({3}).requires_grad_();
  const Tensor seed = ones({3});
  const Tensor first = x[0];
  (x + first).backward(seed);
  check_close(x.grad(), {4, 1, 1});
  check_close(seed, {1, 1, 1});
}

TEST_CASE("sequences and whole-tensor comparisons") {
  check_close(arange(7, 0, -3), index_tensor({7, 4, 1}));
  check_close(arange(0, 1, 0.25), {0, 0.25, 0.5, 0.75});
  CHECK(arange(INT64_MAX - 1, INT64_MAX).item<int64_t>() == INT64_MAX - 1);
  CHECK(arange(0).numel() == 0);
  check_close(eye(2), {1, 0, 0, 1});
  CHECK(!equal(zeros({2}), zeros({1, 2})));
  CHECK(!equal(tensor({NAN}), tensor({NAN})));
  CHECK(allclose(tensor({100, INFINITY}), tensor({100.0005, INFINITY})));
  CHECK(!allclose(tensor({100}), tensor({100.002})));
  CHECK(!allclose(tensor({100}), tensor({INFINITY})));
}

TEST_CASE("dropout draws its mask again for the gradient") {
  const Tensor x = ones({40, 50}).requires_grad_();
  Dropout layer(0.25);
  const Tensor y = layer(x);
  CHECK(!equal(y, layer(x)));
  CHECK(equal(grad(y.sum(), x), y));
  CHECK(y.mean().item() == Approx(1).margin(0.05));
  CHECK(equal(dropout(x, 1), zeros_like(x)));
  gradgradcheck([&](const Tensors& in) { return square(layer(in[0])); },
                {random_tensor({3, 4}, 1).requires_grad_()});
  layer.eval();
  CHECK(layer(x).is_same(x));
}

TEST_CASE("activation modules pass their settings on") {
  const Tensor x = tensor({-2, 3});
  check_close(ReLU()(x), {0, 3});
  check_close(LeakyReLU(0.5)(x), {-1, 3});
  check_close(ELU(2)(x), elu(x, 2));
  check_close(Softplus(3)(x), softplus(x, 3));
}

TEST_CASE("lines ported from PyTorch work, or do not compile") {
  static_assert(!std::is_assignable_v<Tensor, Tensor>);  // x[i] = y
  static_assert(std::is_nothrow_move_assignable_v<Tensor>);
  CHECK(tensor({1, 2}, {2, 1}).shape() == Shape{2, 1});
  CHECK(index_tensor({5}, {}).dim() == 0);

  const std::vector<Tensor> weights = {tensor({2}).requires_grad_(), tensor({3}).requires_grad_()};
  check_close(cat(grad(weights[0] * weights[1], weights)), {3, 2});

  std::ostringstream text;
  text << Shape{2, 3} << ' ' << bfloat16 << ' ' << Device::cpu;
  CHECK(text.str() == "[2, 3] bf16 cpu");
}

TEST_CASE("nonzero lists coordinates in row-major order") {
  const Tensor x = tensor({0, 0.5, NAN, 0, -0.0, -3}, {2, 3});
  CHECK(equal(nonzero(x), index_tensor({0, 1, 0, 2, 1, 2}, {3, 2})));
  CHECK(equal(nonzero(x.t() != 0), index_tensor({1, 0, 2, 0, 2, 1}, {3, 2})));
  CHECK(nonzero(zeros({4})).shape() == Shape{0, 1});
  CHECK(nonzero(ones({2, 0})).shape() == Shape{0, 2});
  CHECK(nonzero(ones({})).shape() == Shape{1, 0});
  CHECK_THROWS_WITH(index_select(x, 1, x[0] > 0), mentions("nonzero()"));
}

TEST_CASE("a list's index counts from either end, and misuse of a module is named") {
  ModuleList<Dropout> list;
  for (const double p : {0.25, 0.5}) list.emplace_back(p);
  CHECK(list[-1].p == 0.5);
  CHECK(&list[-2] == &list[0]);
  CHECK_THROWS_WITH(list[2], mentions("no block 2, since its size is 2"));
  CHECK_THROWS_WITH(list[-3], mentions("no block -3"));

  struct Pasted : Module<Dropout> {};
  CHECK_THROWS_WITH(Pasted()(ones({1})), mentions("another class"));
}

TEST_CASE("ops run on the meta device") {
  const Tensor x = randn({6, 4}, float32, Device::meta).requires_grad_();
  const Tensor y = tril(cat({dropout(gelu(x)), flip(x, {0})}, 1));
  (norm(y) + max(y, 1).values.sum() + logsumexp(pad(y, {1, 1}))).backward();
  CHECK(x.grad().shape() == Shape{6, 4});
}

TEST_CASE("misuse names the op and the values") {
  const Tensor x = ones({2, 3}), whole = ones({2}, int64);
  const auto refuses = [](const std::string& op, const std::string& detail, auto call) {
    CHECK_THROWS_WITH(call(), mentions(op) && mentions(detail));
  };
  refuses("add", "[2, 3] and [2]", [&] { x + whole; });
  refuses("mul", "undefined", [&] { x* Tensor(); });
  refuses("sub", "bool", [&] { (x > 0) - (x > 1); });
  refuses("add_", "[2, 3]", [&] { x[0] += x; });
  refuses("div_", "int64", [&] { whole /= 2; });
  refuses("in place", "expanded", [&] { whole.expand({2, 2}).add_(1); });
  refuses("in place", "leaf", [&] { x.clone().requires_grad_().mul_(2); });
  refuses("pow", "-1", [&] { pow(whole, -1); });
  refuses("where", "not bool", [&] { where(x, x, 0); });
  refuses("masked_fill", "[2, 3]", [&] { masked_fill(x[0], x > 0, 0); });
  refuses("view", "6 elements", [&] { x.view({4, -1}); });
  refuses("reshape", "[-1, -1]", [&] { x.reshape({-1, -1}); });
  refuses("permute", "twice", [&] { x.permute({0, -2}); });
  refuses("expand", "[2, 4]", [&] { x.expand({2, 4}); });
  refuses("expand", "64 bits", [&] { x.expand({INT64_MAX, 2, 3}); });
  refuses("narrow", "2 elements from 2", [&] { x.narrow(1, 2, 2); });
  refuses("slice", "step", [&] { x.slice(0, 0, 2, 0); });
  refuses("select", "index 2", [&] { x[2]; });
  refuses("sum", "2", [&] { x.sum(2); });
  refuses("var", "twice", [&] { var(x, {1, -1}); });
  refuses("amax", "empty", [&] { amax(x.slice(0, 2)); });
  refuses("cat", "tensor 1 has shape [3, 2]", [&] { cat({x, x.t()}); });
  refuses("stack", "empty", [&] { stack({}); });
  refuses("split", "add up to 3", [&] { split(x, {1, 1}, 1); });
  refuses("repeat", "[2]", [&] { repeat(x, {2}); });
  refuses("pad", "cut more", [&] { pad(x, {-2, -2}); });
  refuses("tril", "[2]", [&] { tril(whole); });
  refuses("dropout", "1.5", [&] { dropout(x, 1.5); });
  refuses("arange", "do not lead", [&] { arange(0, 5, 0); });
  refuses("randint", "uint8", [&] { randint(0, 257, {1}, uint8); });
}

TEST_CASE("tensors print readably") {
  CHECK(to_string(tensor({1.5, -20, NAN, 0}, Shape{2, 2}).requires_grad_()) ==
        "tensor([[  1.5000, -20.0000],\n"
        "        [     nan,   0.0000]], requires_grad)");
  CHECK(to_string(arange(4).view({2, 1, 2})) ==
        "tensor([[[0, 1]],\n\n"
        "        [[2, 3]]], dtype=int64)");
  CHECK(to_string(arange(2000.0).view({2, 1000})) ==
        "tensor([[   0.,    1.,    2., ...,  997.,  998.,  999.],\n"
        "        [1000., 1001., 1002., ..., 1997., 1998., 1999.]], shape=[2, 1000])");
  CHECK(to_string(full({}, 1e-6)) == "tensor(1.0000e-06)");
  CHECK(to_string(arange(2) > 0) == "tensor([false,  true], dtype=bool)");
  CHECK(to_string(empty({0, 3})) == "tensor([], shape=[0, 3])");
  CHECK(to_string(empty({3}, float32, Device::meta)) == "tensor(..., shape=[3], device=meta)");
  CHECK(to_string(Tensor()) == "tensor(undefined)");
  CHECK(to_string(zeros({100})).find('\n') <= 100);
}

/// The cube of the last input, with `slope` for its derivative.
CheckedFunction cube_with(const std::function<Tensor(In)>& slope) {
  return [=](const Tensors& inputs) {
    const Tensor& x = inputs.back();
    Op op("cube", {x});
    op.save(x);
    return op.finish(x * x * x, [=](Backward& b) { b.set_grad(0, b.grad() * slope(b.saved(0))); });
  };
}

TEST_CASE("gradcheck finds a wrong rule, and says where") {
  const Tensor x = tensor({0.5, -1, 2, 1.5}, Shape{2, 2}).requires_grad_();
  const Tensors inputs{ones({1}), x};
  gradgradcheck(cube_with([](In x) { return 3 * x * x; }), inputs);

  const auto one_percent_off = cube_with([](In x) { return where(x > 1.9, 3.03, 3.0) * x * x; });
  CHECK_THROWS_WITH(gradcheck(one_percent_off, inputs),
                    mentions("the output at [1, 0] by input 1 at [1, 0] is 12.12"));
  CHECK_THROWS(gradcheck(cube_with([](In x) { return x * NAN; }), inputs));
  CHECK_THROWS(gradcheck([](const Tensors& in) { return in[1].detach() * 2; }, inputs));

  const auto first_order_only = cube_with([](In x) { return 3 * x * x.detach(); });
  gradcheck(first_order_only, inputs);
  CHECK_THROWS_WITH(gradgradcheck(first_order_only, inputs), mentions("the gradient of input 1"));

  CHECK_THROWS_WITH(gradcheck(first_order_only, {ones({1})}), mentions("requires_grad_()"));
  CHECK_THROWS_WITH(gradcheck(first_order_only, {ones({1}, bfloat16).requires_grad_()}),
                    mentions("bf16"));
  check_close(x, {0.5, -1, 2, 1.5}, {0, 0});
  CHECK(!x.grad().defined());
}

}  // namespace
}  // namespace lockstep::testing::op_behaviour_test
