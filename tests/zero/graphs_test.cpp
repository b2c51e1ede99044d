// Whatever a graph may do on one device, it may do under every layout, with the same result.
#include <cmath>

#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/dist/job.hpp"
#include "lockstep/nn/containers.hpp"
#include "lockstep/nn/modules/activation.hpp"
#include "lockstep/nn/modules/batch_norm.hpp"
#include "lockstep/nn/modules/dropout.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/runtime/memory.hpp"
#include "lockstep/runtime/random.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::graphs_test {
namespace {

Recipe micro_batches(int64_t count) { return {.global_batch = count, .micro_batch = 1}; }

Tensor times(Bag& model, const Tensor& weight, const Tensor& x) {
  return model([weight](const Tensor& input) { return weight * (input + 0); }, x);
}

std::shared_ptr<Sequential> make_mlp(int layers, int64_t width) {
  auto mlp = std::make_shared<Sequential>();
  for (int i = 0; i < layers; ++i) {
    auto& layer = mlp->add<Sequential>();
    layer.add<Linear>(width, width);
    layer.add<Tanh>();
  }
  return mlp;
}

TEST_CASE("two losses on one retained graph add up, and a third pass is refused by name") {
  const Observed outcome = everywhere([](const Layout& layout, Observed& seen) {
    Bag model;
    const Tensor w = model.add("w", {2});
    Engine engine(model, SGD({.lr = 0.01}), micro_batches(2), layout);
    Observed refusals;
    for (MicroBatch micro : engine.micro_batches()) {
      const Tensor y = times(model, w, tensor({micro.index == 0 ? 1.F : 3.F}));
      y.backward({.retain_graph = true});
      square(y).backward();
      refusals.add_error_of([&] { y.backward(); });
    }
    seen.add(all_gather("comparing", refusals.texts.empty() ? "" : refusals.texts[0])[0]);
    seen.add(w.grad());
    seen.add(engine.step().loss);
    seen.add(w);
  });
  check_numbers(outcome, {22, 24, 1.78});
  CHECK_THAT(outcome.texts[0], mentions("mul in module 'block'") && mentions("retain_graph"));
}

TEST_CASE("zero_grad between two passes keeps only the second") {
  const auto gradients = [](bool first, bool clear, bool second) {
    return everywhere(
        [=](const Layout& layout, Observed& seen) {
          const auto mlp = make_mlp(8, 40);
          Engine engine(*mlp, SGD({.lr = 1}), micro_batches(3), layout);
          for (MicroBatch micro : engine.micro_batches()) {
            const Tensor y = (*mlp)(random_tensor({2, 40}, micro.index));
            if (first) y.sum().backward({.retain_graph = true});
            if (clear) mlp->zero_grad();
            if (second) square(y).sum().backward();
          }
          seen.add(mlp->parameters().front().grad()[0]);
          seen.add(mlp->parameters().back().grad());
          seen.add(engine.step().loss);
        },
        first && second ? std::vector{1, 2, 3} : std::vector<int>{});
  };
  const Observed g1 = gradients(true, false, false);
  const Observed g2 = gradients(false, false, true);
  check_same(gradients(true, true, true), g2);
  std::vector<double> sum;
  for (size_t i = 0; i < g1.numbers.size(); ++i) sum.push_back(g1.numbers[i] + g2.numbers[i]);
  check_numbers(gradients(true, false, true), sum, 1e-5);
}

TEST_CASE("a retained graph keeps no parameter gathered") {
  const auto gathered = [](int passes) {
    return run_in({2, 1, {.stage = 3}}, [=](const Layout& layout, Observed& seen) {
      const auto mlp = make_mlp(8, 64);
      Engine engine(*mlp, SGD({.lr = 1}), micro_batches(2), layout);
      for (MicroBatch micro : engine.micro_batches()) {
        const Tensor y = (*mlp)(random_tensor({2, 64}, micro.index)).sum();
        for (int pass = 0; pass < passes; ++pass) y.backward({.retain_graph = true});
        seen.add(static_cast<double>(memory_stats().now[Category::gathered]));
      }
      seen.add(static_cast<double>(memory_stats().highest[Category::gathered]));
    });
  };
  constexpr double kLayerBytes = (64 * 64 + 64) * 4;
  constexpr double kPackedBytes = 2 * (2048 + 64 + 32) * 4;  // both ranks' shards, padded alike
  // The one in use, the message from which it is unpacked, and the one fetched ahead.
  check_numbers(gathered(1), {0, 2 * kLayerBytes + kPackedBytes});
  check_same(gathered(2), gathered(1));
}

TEST_CASE("a gradient penalty") {
  check_numbers(everywhere([](const Layout& layout, Observed& seen) {
                  Bag model;
                  const Tensor w = model.add("w", {3, 4});
                  Engine engine(model, SGD({.lr = 1}), micro_batches(2), layout);
                  for (MicroBatch micro : engine.micro_batches()) {
                    const Tensor x = random_tensor({2}, micro.index).requires_grad_();
                    const Tensor slope = grad(times(model, w, x).sum(), x, {.create_graph = true});
                    square(norm(slope) - 1).backward();
                  }
                  seen.add(w.grad());
                  seen.add(engine.step().loss);
                }),
                {4.8, 6.4, 16});
}

TEST_CASE("a graph from before the step is refused, naming the parameter") {
  const Observed outcome = everywhere([](const Layout& layout, Observed& seen) {
    Bag model;
    const Tensor w = model.add("w", {3});
    Engine engine(model, SGD({.lr = 0.1}), {}, layout);
    const Tensor y = times(model, w, tensor({2}).requires_grad_());
    y.backward({.retain_graph = true});
    engine.step();
    seen.add_error_of([&] { y.backward(); });
    seen.add(w);
  });
  CHECK_THAT(outcome.texts[0], mentions("parameter 'block.w' has changed"));
  check_numbers(outcome, {2.8});
}

TEST_CASE("two passes through a fused layer give exactly twice the gradient") {
  const auto gradient = [](int passes) {
    return everywhere([=](const Layout& layout, Observed& seen) {
      const auto mlp = make_mlp(2, 8);
      Engine engine(*mlp, SGD({.lr = 1}), micro_batches(3), layout);
      for (MicroBatch micro : engine.micro_batches()) {
        const Tensor y = (*mlp)(random_tensor({2, 8}, micro.index)).sum();
        for (int pass = 0; pass < passes; ++pass) y.backward({.retain_graph = true});
      }
      seen.add(mlp->parameters()[0].grad() / passes);
    });
  };
  check_same(gradient(2), gradient(1));
}

TEST_CASE("running statistics move once for each micro-batch, in order, however often recomputed") {
  const Observed outcome = everywhere([](const Layout& layout, Observed& seen) {
    Sequential model;
    auto& block = model.add<Sequential>();
    auto& batch_norm = block.add<BatchNorm1d>(1);
    block.add<Dropout>(0.5);
    block.add<Tanh>();
    Engine engine(model, SGD({.lr = 0.1}), {.global_batch = 12, .micro_batch = 4}, layout);
    for (MicroBatch micro : engine.micro_batches()) {
      const Tensor y = model(tensor({-2, 0, 1, 1}, Shape{4, 1}) + (micro.index + 1));
      y.sum().backward({.retain_graph = true});
      (y * rand({4, 1})).sum().backward();
    }
    engine.step();
    seen.add(batch_norm.running_mean);
    seen.add(rand({1}));
    seen.add(engine.weights_hash());
  });
  CHECK(outcome.numbers[0] == Approx((0.1 * 0.9 + 0.2) * 0.9 + 0.3));
}

TEST_CASE("an adapter behind a frozen layer learns, and the frozen layer holds no state") {
  const Observed outcome = everywhere([](const Layout& layout, Observed& seen) {
    Bag model;
    const Tensor frozen = model.add("frozen", std::vector<float>(100000, 1e-5F));
    const Tensor adapter = model.add("adapter", {2});
    frozen.requires_grad_(false);
    Engine engine(model, AdamW({.lr = 0.5, .weight_decay = 0}), micro_batches(2), layout);
    for ([[maybe_unused]] MicroBatch micro : engine.micro_batches()) {
      model([=](const Tensor& x) { return (frozen * x).sum() * adapter; }, tensor({3})).backward();
    }
    seen.add(adapter.grad());
    seen.add(frozen.grad().defined());
    engine.step();
    seen.add(adapter);
    const MemoryUse highest = memory_stats().highest;
    seen.add(highest[Category::gradients] + highest[Category::optimizer] < 10000);
  });
  check_numbers(outcome, {3, 0, 1.5, 1}, 1e-4);
}

TEST_CASE("a generator and a discriminator with an engine each") {
  enum class Way { freeze, clear, one_loss };
  const auto train = [](Way way) {
    return everywhere([=](const Layout& layout, Observed& seen) {
      Bag generator;
      Bag discriminator;
      const Tensor g = generator.add("g", {2});
      const Tensor d = discriminator.add("d", {3});
      Engine generating(generator, SGD({.lr = 0.1}), micro_batches(2), layout);
      Engine judging(discriminator, SGD({.lr = 0.1}), micro_batches(2), layout);
      const auto fake = [&](const MicroBatch& micro) {
        return times(generator, g, tensor({micro.index == 0 ? 1.F : 3.F}));
      };
      discriminator.requires_grad_(way != Way::freeze);
      for (MicroBatch micro : generating.micro_batches()) {
        times(discriminator, d, fake(micro)).backward();
      }
      generating.step();
      discriminator.requires_grad_(true);
      if (way == Way::clear) judging.zero_grad();
      if (way != Way::one_loss) {
        for (MicroBatch micro : judging.micro_batches()) {
          times(discriminator, d, fake(micro).detach()).backward();
        }
      }
      judging.step();
      seen.add(g);
      seen.add(d);
    });
  };
  // The mean input is 2, so g falls by 0.1 * 3 * 2, and d by 0.1 * g * 2 with the new g or the old.
  check_numbers(train(Way::freeze), {1.4, 2.72});
  check_numbers(train(Way::clear), {1.4, 2.72});
  check_numbers(train(Way::one_loss), {1.4, 2.6});
}

TEST_CASE("the number of passes may change from step to step") {
  check_numbers(everywhere([](const Layout& layout, Observed& seen) {
                  Bag model;
                  const Tensor w = model.add("w", {1});
                  Engine engine(model, SGD({.lr = 0.01}), micro_batches(2), layout);
                  for (const std::vector<float>& slopes : {std::vector<float>{1, 2, 4}, {8, 16}}) {
                    for ([[maybe_unused]] MicroBatch micro : engine.micro_batches()) {
                      for (float slope : slopes) times(model, w, tensor({slope})).backward();
                    }
                    seen.add(engine.step().grad_norm);
                  }
                }),
                {7, 24});
}

struct TwoHeads : Module<TwoHeads> {
  ModuleList<Linear>& layers = register_module<ModuleList<Linear>>("layers");

  TwoHeads() {
    for (int i = 0; i < 3; ++i) layers.emplace_back(48, 48);
  }
  Tensor forward(const Tensor& x, int64_t head) { return layers[1 + head](layers[0](x)); }
};

TEST_CASE("micro-batches may take different heads") {
  const Observed sharded = everywhere([](const Layout& layout, Observed& seen) {
    TwoHeads model;
    Engine engine(model, SGD({.lr = 0.1}), micro_batches(2), layout);
    for (MicroBatch micro : engine.micro_batches()) {
      square(model(random_tensor({1, 48}, micro.index), micro.index)).mean().backward();
    }
    engine.step();
    for (const Tensor& parameter : model.parameters()) seen.add(parameter);
  });
  manual_seed(0);
  TwoHeads model;
  SGD optimizer(model.parameters(), {.lr = 0.1});
  for (int head : {0, 1}) (square(model(random_tensor({1, 48}, head), head)).mean() / 2).backward();
  optimizer.step();
  Observed plain;
  for (const Tensor& parameter : model.parameters()) plain.add(parameter);
  check_numbers(sharded, plain.numbers);
}

TEST_CASE("a head that is no longer used stands still, moments and step count too") {
  const auto head_after = [](const std::vector<int>& heads) {
    return everywhere([=](const Layout& layout, Observed& seen) {
      Bag model;
      const Tensor both[] = {model.add("a", {1}), model.add("b", {1})};
      Engine engine(model, AdamW({.lr = 0.1, .weight_decay = 0.5}), micro_batches(2), layout);
      for (int head : heads) {
        for ([[maybe_unused]] MicroBatch micro : engine.micro_batches()) {
          square(times(model, both[head], tensor({3}))).backward();
        }
        engine.step();
      }
      seen.add(both[0]);
    });
  };
  check_numbers(head_after({0, 1, 1}), {0.85});
  check_same(head_after({0, 1, 1, 0}), head_after({0, 0}));
}

struct Scale : Module<Scale> {
  Tensor weight;
  explicit Scale(const Tensor& shared) : weight(register_parameter("weight", shared)) {}
  Tensor forward(const Tensor& x) { return weight * x; }
};

TEST_CASE("a tied weight has one gradient, and counts once in the norm") {
  check_numbers(everywhere([](const Layout& layout, Observed& seen) {
                  Sequential model;
                  auto& first = model.add<Scale>(tensor({3}));
                  auto& second = model.add<Scale>(first.weight);
                  Engine engine(model, SGD({.lr = 0.1}), micro_batches(2), layout);
                  for ([[maybe_unused]] MicroBatch micro : engine.micro_batches())
                    model(tensor({1})).backward();
                  seen.add(engine.step().grad_norm);
                  seen.add(second.weight);
                  seen.add(static_cast<double>(model.parameters().size()));
                }),
                {6, 2.4, 1});
}

TEST_CASE("parameters of any shape, on more ranks than micro-batches") {
  const Observed outcome = everywhere(
      [](const Layout& layout, Observed& seen) {
        Bag model;
        for (const Shape& shape :
             {Shape{}, Shape{0}, Shape{1}, Shape{7}, Shape{5, 3}, Shape{3073}}) {
          model.add("p" + to_string(shape), std::vector<float>(shape.numel(), 1), shape);
        }
        Engine engine(model, SGD({.lr = 0.25}), micro_batches(2), layout);
        for ([[maybe_unused]] MicroBatch micro : engine.micro_batches()) {
          Tensor loss = zeros({});
          for (const Tensor& p : model.parameters()) loss = loss + times(model, p, ones({})).sum();
          loss.backward();
        }
        seen.add(engine.step().grad_norm);
        for (const Tensor& p : model.parameters()) seen.add(p.sum());
      },
      {3, 4});
  check_numbers(outcome, {std::sqrt(3097.0), 0.75, 0, 0.75, 5.25, 11.25, 3073 * 0.75});
}

TEST_CASE("a parameter may be frozen for part of a forward pass") {
  check_numbers(everywhere([](const Layout& layout, Observed& seen) {
                  Bag model;
                  const Tensor w = model.add("w", {3});
                  Engine engine(model, SGD({.lr = 1}), micro_batches(2), layout);
                  const auto half_frozen = [w](const Tensor& x) {
                    const Tensor inner = w * square(x * w);
                    w.requires_grad_(false);
                    const Tensor outer = inner * w;
                    w.requires_grad_(true);
                    return outer;
                  };
                  for ([[maybe_unused]] MicroBatch micro : engine.micro_batches()) {
                    model(half_frozen, tensor({1})).backward();
                  }
                  seen.add(w.requires_grad());
                  seen.add(w.grad());
                }),
                {1, 3 * 27});  // w³ times a frozen w
}

TEST_CASE("one rank alone may read sharded weights, also after their engine is gone") {
  check_numbers(everywhere([](const Layout& layout, Observed& seen) {
                  double sum = 0;
                  {
                    Bag model;
                    const Tensor w = model.add("w", std::vector<float>(5000, 2));
                    { const Engine engine(model, SGD({.lr = 1}), {}, layout); }
                    if (rank() == 0) sum = w.sum().item();
                  }
                  all_gather("letting go", "");
                  seen.add(std::stod(all_gather("sharing", std::to_string(sum))[0]));
                  all_gather("letting go", "");
                  seen.add(static_cast<double>(memory_stats().now[Category::parameters]));
                }),
                {10000, 0});
}

}  // namespace
}  // namespace lockstep::testing::graphs_test
