#include "lockstep/nn/recompute.hpp"

#include <random>

#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/gradcheck.hpp"
#include "lockstep/autograd/interop.hpp"
#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/dropout.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/softmax.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/nn/modules/activation.hpp"
#include "lockstep/nn/modules/batch_norm.hpp"
#include "lockstep/nn/modules/dropout.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "lockstep/runtime/memory.hpp"
#include "lockstep/runtime/random.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::recompute_test {
namespace {

// Appends `steps` results to `values`, each made of any earlier ones. Some steps are regions, which
// do the same to the values so far.
Tensors grow_graph(Tensors values, uint32_t seed, int steps, bool recompute) {
  std::mt19937 choices(seed);
  for (int step = 0; step < steps; ++step) {
    const Tensor a = values[values.size() - 1 - choices() % 2];
    const Tensor b = values[choices() % values.size()];
    const auto kind = choices() % 11;
    if (kind >= 8 && steps > 2) {
      const auto region = [inner = choices(), steps, recompute](const Tensors& inputs) {
        return grow_graph(inputs, inner, steps / 2, recompute);
      };
      values = recompute ? checkpoint(region, values) : region(values);
      continue;
    }
    const std::function<Tensor()> ops[] = {
        [&] { return tanh(a + b); },
        [&] { return a * sigmoid(b); },
        [&] { return matmul(a, b.t()) / 3; },
        [&] { return dropout(a, 0.25) - b.mean(0); },
        [&] { return softmax(a, 1) * b; },
        [&] { return sin(a).add_(cos(b), 0.5); },
        [&] {
          const Tensor copy = a.clone();
          copy[1].mul_(b[0]);
          return copy;
        },
        [&] { return grad(sin(a).sum(), a, {.create_graph = true}); }};
    values.push_back(ops[kind % 8]());
  }
  return values;
}

Tensors random_losses(const Tensors& inputs, uint32_t seed, bool recompute) {
  manual_seed(seed);
  const Tensors values = grow_graph(inputs, seed, 8, recompute);
  return {square(values.back()).mean(), values[values.size() / 2].sum() + values.back().sum()};
}

Tensors random_inputs(uint32_t seed) {
  return {random_tensor({3, 3}, seed).requires_grad_(),
          random_tensor({3, 3}, seed + 1000).requires_grad_()};
}

TEST_CASE("on random graphs, recompute changes no bit of any derivative or later draw") {
  for (uint32_t seed = 0; seed < 150; ++seed) {
    INFO("seed " << seed);
    const auto results = [&](bool recompute) {
      const Tensors inputs = random_inputs(seed);
      const Tensors losses = random_losses(inputs, seed, recompute);
      const Tensor total = losses[0] + square(inputs[0] * inputs[1]).sum();
      const Tensor slope = grad(total, inputs[0], {.create_graph = true});
      square(slope).sum().backward({.retain_graph = true});
      losses[0].backward({.retain_graph = true});
      losses[1].backward();
      return Tensors{slope.detach(), inputs[0].grad(), inputs[1].grad(), rand({2})};
    };
    const int64_t bytes_before = memory_stats().now.total;
    {
      const Tensors plain = results(false);
      const Tensors recomputed = results(true);
      for (size_t i = 0; i < plain.size(); ++i) REQUIRE(same_bits(plain[i], recomputed[i]));
    }
    REQUIRE(memory_stats().now.total == bytes_before);
  }
}

TEST_CASE("on random graphs with recompute, gradients equal finite differences") {
  for (uint32_t seed = 0; seed < 40; ++seed) {
    INFO("seed " << seed);
    const auto function = [&](const Tensors& inputs) {
      const Tensors losses = random_losses(inputs, seed, true);
      return losses[0] + losses[1];
    };
    CHECK_NOTHROW(gradcheck(function, random_inputs(seed)));
  }
}

TEST_CASE("a recomputed block moves its running statistics once") {
  const auto run = [](bool recompute) {
    manual_seed(1);
    Sequential model;
    auto& block = model.add<Sequential>();
    auto& batch_norm = block.add<BatchNorm1d>(1);
    block.add<Dropout>(0.5);
    block.add<Tanh>();
    block.set_recompute(recompute);
    const Tensor y = model(tensor({-1, 1, 2, 2}, Shape{4, 1})).sum();
    y.backward({.retain_graph = true});
    y.backward();
    check_close(batch_norm.running_mean, {0.1F});
    return batch_norm.weight.grad() + rand({1});
  };
  CHECK(same_bits(run(true), run(false)));
}

TEST_CASE("recompute leaves about the block inputs and one block's insides") {
  constexpr GPT2Options kShape{
      .layers = 12, .heads = 2, .width = 32, .context = 128, .vocab = 22, .dropout = 0.1};
  constexpr int64_t kBatch = 4;
  const auto run = [&](int64_t blocks) {
    manual_seed(2);
    GPT2 model(kShape);
    CHECK(apply_recompute(model, {blocks}) == (blocks == 0 ? 0 : kShape.layers));
    const Tensor tokens = randint(0, kShape.vocab, {kBatch, kShape.context});
    reset_peak_memory();
    model(tokens, tokens).backward();
    return std::pair(memory_stats().highest[Category::activations], model.parameters()[0].grad());
  };
  const auto [whole, plain_gradient] = run(0);
  const auto [recomputed, gradient] = run(Recompute::kAllBlocks);
  CHECK(same_bits(gradient, plain_gradient));
  const int64_t block_input = kBatch * kShape.context * kShape.width * 4;
  CHECK(recomputed > kShape.layers * block_input);
  CHECK(recomputed < kShape.layers * block_input + 3 * whole / (2 * kShape.layers));
}

TEST_CASE("recompute refuses what it cannot repeat") {
  const Tensor x = tensor({1, 2}).requires_grad_();
  int calls = 0;
  const auto fickle = [&](const Tensor& t) { return ++calls == 1 ? exp(t) : tanh(t); };
  CHECK_THROWS_WITH(checkpoint(fickle, x).sum().backward(), mentions("tanh in place of exp"));

  const Tensor shift = tensor({1, 1});
  const Tensor y = checkpoint([=](const Tensor& t) { return exp(t + shift); }, x);
  shift.add_(1);
  CHECK_THROWS_WITH(y.sum().backward(), mentions("checkpoint") && mentions("in place"));

  CHECK_THROWS_WITH(checkpoint([](const Tensor& t) { t.sum().backward(); }, x), mentions("twice"));

  auto module = std::make_unique<Tanh>();
  module->set_recompute(true);
  const Tensor orphan = (*module)(x).sum();
  module.reset();
  CHECK_THROWS_WITH(orphan.backward(), mentions("destroyed"));
}

TEST_CASE("recompute notices operands and numbers that have changed since the first run") {
  const Tensor x = tensor({1, 2}).requires_grad_();
  Tensor weight = tensor({3, 4}).requires_grad_();
  double number = 0.5;
  const auto backward_after = [&](const std::function<Tensor(const Tensor&)>& function,
                                  const std::function<void()>& change) {
    const Tensor y = checkpoint(function, x).sum();
    change();
    y.backward();
  };
  const auto scaled = [&](const Tensor& t) { return square(weight * t / number); };
  const auto halve = [&] { number /= 2; };
  CHECK_THROWS_WITH(backward_after(scaled, [&] { weight = weight * 3; }),
                    mentions("mul got another tensor as its input 0"));
  CHECK_THROWS_WITH(backward_after(scaled, halve), mentions("the number 0.25 in place of 0.5"));
  CHECK_THROWS_WITH(
      backward_after([&](const Tensor& t) { return tanh(dropout(t, number)); }, halve),
      mentions("dropout got the number"));
  if (x.device() == Device::cpu) {
    CHECK_THROWS_WITH(backward_after([&](const Tensor& t) { return t * full({2}, number); }, halve),
                      mentions("an input of mul has other values"));
  }
  // Equal values in new memory, as a cache that has grown has them, are no change.
  weight = tensor({3, 4}), number = 1;
  x.zero_grad();
  backward_after(scaled, [&] { weight = weight.clone(); });
  check_close(x.grad(), {18, 64});
}

TEST_CASE("recompute reads the same part of a table that has grown since the first run") {
  const Tensor x = tensor({1, 2}).requires_grad_();
  Tensor table;
  const auto backward_with = [&](const Tensor& grown) {
    table = tensor({3, 4});
    const Tensor y =
        checkpoint([&](const Tensor& t) { return square(table.narrow(0, 0, 2) * t); }, x).sum();
    table = grown;
    y.backward();
  };
  backward_with(tensor({3, 4, 5}));
  check_close(x.grad(), {18, 64});
  CHECK_THROWS_WITH(backward_with(tensor({3, 5, 7})), mentions("mul got another tensor"));
}

TEST_CASE("a recompute setting that matches nothing is an error") {
  GPT2 model({.layers = 3, .heads = 1, .width = 8, .context = 4, .vocab = 5});
  CHECK(apply_recompute(model, {.modules = {"h.*.mlp"}}) == 3);
  CHECK_THROWS_AS(apply_recompute(model, {4}), InputError);
  CHECK_THROWS_WITH(apply_recompute(model, {.modules = {"blocks.*"}}), mentions("h.0"));
  CHECK_THROWS_WITH(apply_recompute(model, {.modules = {"h"}}),
                    mentions("no module that is called"));
  Linear flat(2, 2);
  CHECK_THROWS_WITH(apply_recompute(flat, {Recompute::kAllBlocks}), mentions("has none"));
}

TEST_CASE("modules name their parameters and the ops that fail in them") {
  Sequential model;
  auto& inner = model.add<Sequential>();
  const auto shared = std::make_shared<Linear>(2, 2);
  inner.add(shared);
  model.add(shared);
  const auto named = model.named_parameters();
  REQUIRE(named.size() == 2);
  CHECK(named[0].name == "0.0.weight");
  CHECK(named[1].name == "0.0.bias");
  CHECK_THROWS_WITH(model(ones({1, 3})), mentions("linear in module '0.0'"));
}

TEST_CASE("a recomputed block with running statistics may be called twice before backward") {
  const auto run = [](bool recompute) {
    Sequential model;
    auto& block = model.add<Sequential>();
    auto& batch_norm = block.add<BatchNorm1d>(1);
    block.add<Tanh>();
    block.set_recompute(recompute);
    const Tensor x = tensor({-1, 1, 2, 2}, Shape{4, 1});
    const Tensor first = model(x);
    (first * model(x * 2)).sum().backward();
    check_close(batch_norm.running_mean, {0.1F * 0.9F + 0.2F});
    return batch_norm.weight.grad();
  };
  CHECK(same_bits(run(true), run(false)));
}

TEST_CASE("a side effect of recomputed code happens once, or is refused") {
  const Tensor x = tensor({3}).requires_grad_();
  const Tensor calls = zeros({1});
  const auto careful = [=](const Tensor& t) {
    if (!is_recomputing()) {
      const NoGrad no_grad;
      calls.add_(1);
    }
    return square(t * 2);
  };
  (checkpoint(careful, x) + checkpoint(careful, x)).backward();
  check_close(x.grad(), {48});
  check_close(calls, {2});

  const auto careless = [=](const Tensor& t) {
    {
      const NoGrad no_grad;
      calls.add_(1);
    }
    return square(t * 2);
  };
  CHECK_THROWS_WITH(checkpoint(careless, x).backward(), mentions("is_recomputing()"));
  check_close(calls, {3});

  const auto reads_then_writes = [=](const Tensor& t) {
    const Tensor y = square(t + calls);
    const NoGrad no_grad;
    calls.add_(1);
    return y;
  };
  CHECK_THROWS_WITH(checkpoint(reads_then_writes, x).backward(), mentions("changed in place"));
}

TEST_CASE("recomputed code may fill a constant by hand, and cache one under NoGrad") {
  const Tensor x = tensor({3}).requires_grad_();
  Tensor cached;
  const auto function = [&](const Tensor& t) {
    if (!cached.defined()) {
      const NoGrad no_grad;
      cached = ones({1}) * 5;
    }
    const Tensor two = empty({1}, DType::float32, Device::cpu);
    write_in_place(two, [](const View& view) { *view.data<float>() = 2; });
    return t * two.to(t.device()) * cached;
  };
  checkpoint(function, x).backward();
  check_close(x.grad(), {10});
}

struct Halves : Module<Halves> {
  Tensor first;
  Tensor second;
  explicit Halves(const Tensor& whole)
      : first(register_parameter("first", whole[0])),
        second(register_parameter("second", whole[1])) {}
  Tensor forward() { return first * second; }
};

TEST_CASE("parameters cut from one tensor all learn") {
  Halves model(tensor({2, 3}));
  model().backward();
  check_close(model.first.grad().view({1}), {3});
  check_close(model.second.grad().view({1}), {2});
}

TEST_CASE("recomputed code under NoGrad may read what it has changed, but not what it overwrote") {
  const auto gradient = [](bool reads_first) {
    const Tensor x = tensor({3}).requires_grad_();
    const Tensor state = ones({1});
    const auto scale = [=] {
      const NoGrad no_grad;
      const Tensor before = reads_first ? state * 2 : Tensor();
      if (!is_recomputing()) state.add_(1);
      return reads_first ? before : state * 2;
    };
    checkpoint([=](const Tensor& t) { return t * scale(); }, x).backward();
    return x.grad();
  };
  check_close(gradient(false), {4});
  CHECK_THROWS_WITH(gradient(true), mentions("changed in place"));
}

}  // namespace
}  // namespace lockstep::testing::recompute_test
