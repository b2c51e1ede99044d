#include <cmath>

#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/gradcheck.hpp"
#include "lockstep/autograd/op.hpp"
#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/runtime/memory.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::tape_test {
namespace {

Tensor leaf(const std::vector<float>& values) { return tensor(values).requires_grad_(); }

TEST_CASE("passes add to grad() until zero_grad") {
  const Tensor w = leaf({2, 3});
  const Tensor y = square(w);
  CHECK_FALSE(w.grad().defined());
  y.sum().backward({.retain_graph = true});
  y.backward(tensor({10, 100}));
  check_close(w.grad(), {44, 606});
  w.zero_grad();
  CHECK_FALSE(w.grad().defined());
  CHECK_THROWS_WITH(y.sum().backward(), mentions("square") && mentions("retain_graph"));
  CHECK_FALSE(w.grad().defined());
}

TEST_CASE("a gradient never shares memory with a seed or another gradient") {
  const Tensor a = leaf({1});
  const Tensor b = leaf({1});
  const Tensor seed = tensor({5});
  for (int pass = 0; pass < 2; ++pass) (a + b + a).backward(seed);
  check_close(a.grad(), {20});
  check_close(b.grad(), {10});
  check_close(seed, {5});
}

TEST_CASE("grad() returns gradients and leaves everything else alone") {
  const Tensor x = leaf({2});
  const Tensor unused = leaf({1});
  const Tensor middle = x * 3;
  middle.retain_grad();
  const Tensor y = middle * square(x);
  const Tensors first = grad({y}, {x, middle}, {.create_graph = true});
  check_close(first[0], {36});
  check_close(first[1], {4});
  const Tensor second = grad(first[0], x, {.create_graph = true});
  check_close(second, {36});
  check_close(grad(second, x, {.retain_graph = true}), {18});
  CHECK_FALSE(x.grad().defined());
  CHECK_FALSE(middle.grad().defined());
  CHECK_THROWS_WITH(grad(y, unused, {.retain_graph = true}), mentions("allow_unused"));
  CHECK_FALSE(grad(y, unused, {.retain_graph = true, .allow_unused = true}).defined());
  y.backward({.create_graph = true});
  check_close(middle.grad(), {4});
  check_close(grad(x.grad(), x), {36});
}

TEST_CASE("misuse of backward says what to do") {
  CHECK_THROWS_WITH(tensor({1}).backward(), mentions("requires_grad_"));
  CHECK_THROWS_WITH((leaf({1, 2}) * 2).backward(), mentions("[2]") && mentions("scalar"));
  CHECK_THROWS_WITH((leaf({1, 2}) * 2).backward(tensor({1})), mentions("[1]"));
  CHECK_THROWS_WITH((leaf({1}) * 2).requires_grad_(false), mentions("detach"));
  CHECK_THROWS_WITH(index_tensor({1}).requires_grad_(), mentions("int64"));
  CHECK_THROWS_WITH(exp(Tensor()), mentions("undefined"));
  CHECK_THROWS_WITH(ones({1}) + ones({1}, DType::float32, Device::meta), mentions("meta"));
}

TEST_CASE("nothing is recorded under NoGrad, through detach, or while a leaf is frozen") {
  const Tensor w = leaf({3});
  {
    const NoGrad no_grad;
    CHECK_FALSE((w * 2).requires_grad());
    const GradMode again(true);
    CHECK((w * 2).requires_grad());
  }
  const Tensor live = w * 1;
  const Tensor frozen = w.requires_grad_(false) * 1;
  w.requires_grad_(true);
  (live * frozen * w.detach()).backward();
  check_close(w.grad(), {9});
}

TEST_CASE("hooks see the whole gradient once, and may replace it") {
  const Tensor w = leaf({1});
  const Tensor y = w * 2;
  std::vector<float> seen;
  y.register_hook([&](const Tensor& g) {
    seen.push_back(g.item());
    return g * 10;
  });
  const int id = w.register_hook([](const Tensor& g) { return g + 1; });
  (y + y * 2).backward({.retain_graph = true});
  check_close(w.grad(), {61});
  w.remove_hook(id);
  y.backward();
  check_close(w.grad(), {81});
  CHECK(seen == std::vector<float>{3, 1});

  w.register_hook([](const Tensor&) { return zeros({2}); });
  CHECK_THROWS_WITH((w * 1).backward(), mentions("hook"));
}

TEST_CASE("a saved tensor that is changed in place is refused") {
  const Tensor w = leaf({1, 2});
  const Tensor y = exp(w);
  y[0].add_(1);
  CHECK_THROWS_WITH(y.sum().backward(), mentions("exp") && mentions("in place"));
  CHECK_THROWS_WITH(w.mul_(2), mentions("NoGrad"));
  CHECK_THROWS_WITH(w[0].zero_(), mentions("NoGrad"));
  CHECK_THROWS_WITH(ones({1}).expand({3}).add_(1), mentions("clone"));
}

TEST_CASE("changes in place are differentiated, through views too") {
  const CheckedFunction function = [](const Tensors& x) {
    const Tensor table = zeros({3, 4});
    const Tensor early_view = table.t()[1].unsqueeze(0).expand({2, 3});
    table[0].copy_(x[0]);
    table.slice(1, 1, 4, 2).add_(square(x[1]));
    table[2].mul_(table[0].clone());
    table[1][3].fill_(7);
    const Tensor scaled = x[0] * 2;
    scaled.mul_(x[0]).div_(3);
    return (sin(table) * scaled).sum() + square(early_view).sum();
  };
  const Tensors inputs = {random_tensor({4}, 1).requires_grad_(),
                          random_tensor({3, 2}, 2).requires_grad_()};
  CHECK_NOTHROW(gradcheck(function, inputs));
  CHECK_NOTHROW(gradgradcheck(function, inputs));
}

Tensors sine_and_cosine(const Tensor& x) {
  Op op("sine_and_cosine", {x});
  const Tensors results = {sin(x), cos(x)};
  op.save(results[0]);
  op.save(results[1]);
  return op.finish(
      results, [](Backward& b) { b.set_grad(0, b.grad(0) * b.saved(1) - b.grad(1) * b.saved(0)); });
}

Tensor reverse_gradient(const Tensor& x) {
  Op op("reverse_gradient", {x});
  return op.finish(x, [](Backward& b) {
    b.refuse_create_graph();
    b.set_grad(0, -b.grad());
  });
}

TEST_CASE("custom functions") {
  const Tensor x = leaf({0.3F, 1.1F});
  CHECK_NOTHROW(gradgradcheck([](const Tensors& in) { return sine_and_cosine(in[0])[1]; }, {x}));
  CHECK_NOTHROW(gradgradcheck(
      [](const Tensors& in) {
        const Tensors both = sine_and_cosine(in[0]);
        return both[0] * both[1];
      },
      {x}));

  (reverse_gradient(x) * 2).sum().backward();
  check_close(x.grad(), {-2, -2});
  CHECK(x.is_leaf());
  CHECK_THROWS_WITH(grad(reverse_gradient(x).sum(), x, {.create_graph = true}),
                    mentions("reverse_gradient has no second derivative"));

  Op op("misshapen", {x});
  const Tensor y = op.finish(x.sum(), [](Backward& b) { b.set_grad(0, ones({3})); });
  CHECK_THROWS_WITH(y.backward(), mentions("misshapen") && mentions("[3]"));
}

TEST_CASE("saved tensors are freed as backward passes them, unless retained") {
  constexpr int64_t kBytes = 1 << 16;
  const auto activations = [] { return memory_stats().now[Category::activations]; };
  const Tensor x = zeros({kBytes / 4}).requires_grad_();
  const int64_t before = activations();
  for (bool retain : {false, true}) {
    int64_t near_the_end = 0;
    Tensor y = tanh(x);
    y.register_hook([&](const Tensor&) {
      near_the_end = activations() - before;
      return Tensor();
    });
    for (int i = 0; i < 9; ++i) y = tanh(y);
    y = y.sum();
    y.backward({.retain_graph = retain});
    CHECK(near_the_end / kBytes == (retain ? 11 : 2));
    CHECK((activations() - before) / kBytes == (retain ? 10 : 0));
  }
  CHECK(activations() == before);
}

TEST_CASE("anomaly mode names the first op to make a NaN, forward or backward") {
  const DetectAnomaly detect;
  CHECK_THROWS_WITH(exp(log(leaf({-1}))), mentions("log") && mentions("NaN"));
  const Tensor y = (sqrt(leaf({0})) * 0).sum();
  CHECK_THROWS_WITH(y.backward(), mentions("backward rule of sqrt"));
}

TEST_CASE("a chain of a million ops is walked and freed without recursion") {
  const int length = is_sanitized() ? 50000 : 1000000;  // whose stack frames are far larger
  for (bool goes_backward : {false, true}) {
    const Tensor x = leaf({1});
    Tensor y = x;
    for (int i = 0; i < length; ++i) y = i % 1000 == 0 ? relu(y) : reverse_gradient(y);
    if (!goes_backward) continue;
    y.backward();
    check_close(x.grad(), {1});
  }
}

TEST_CASE("a mutable hook keeps its state from pass to pass") {
  const Tensor x = leaf({1});
  x.register_hook([calls = 0](const Tensor& gradient) mutable { return gradient * ++calls; });
  for (int pass = 0; pass < 3; ++pass) (x * 1).backward();
  check_close(x.grad(), {1 + 2 + 3});
}

TEST_CASE("removed hooks do not pile up, and their ids are not given out again") {
  const Tensor x = leaf({1});
  const auto doubled = [](const Tensor& gradient) { return gradient * 2; };
  const int first = x.register_hook(doubled);
  x.remove_hook(first);
  CHECK(x.register_hook(doubled) != first);
  CHECK_THROWS_WITH(x.remove_hook(first), mentions("no hook"));
  (x * 1).backward();
  check_close(x.grad(), {2});
}

}  // namespace
}  // namespace lockstep::testing::tape_test
