// Weighting, order, clipping and random numbers in a step.
#include <cmath>
#include <set>

#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/nn/modules/batch_norm.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/runtime/random.hpp"
#include "tests/support/catch.hpp"
#include "tests/zero/steps.hpp"

namespace lockstep::testing::step_test {
namespace {

TEST_CASE("micro-batches count by their weight") {
  check_numbers(without_recompute([](const Layout& layout, Observed& seen) {
                  Bag model;
                  const Tensor w = model.add("w", {5});
                  Engine engine(model, SGD({.lr = 1}), micro_batches(2), layout);
                  for (MicroBatch micro : engine.micro_batches()) {
                    const Tensor tokens = micro.index == 0 ? tensor({4}) : tensor({0, 0, 0});
                    micro.set_weight(static_cast<double>(tokens.numel()));
                    (w * tokens).mean().backward();
                  }
                  const StepResult result = engine.step();
                  seen.numbers = {result.grad_norm, result.loss, result.weight, w.item()};
                }),
                {1, 5, 4, 4});
}

TEST_CASE("each gradient is multiplied by its own weight, in a presum too") {
  for (const int64_t presum : {1, 2}) {
    const RankBody body = [=](const Layout& layout, Observed& seen) {
      Bag model;
      const Tensor w = model.add("w", {1});
      Recipe recipe = micro_batches(3);
      recipe.presum = presum;
      Engine engine(model, SGD({.lr = 1}), recipe, layout);
      for (MicroBatch micro : engine.micro_batches()) {
        micro.set_weight(static_cast<double>(2 + micro.index));
        (w * (9 << micro.index)).backward();
      }
      seen.add(w.grad());
    };
    for (const int ranks : {1, 2}) check_numbers(run_in({ranks}, body), {2 + 3 * 2 + 4 * 4});
  }
}

TEST_CASE("each micro-batch of each loop of each step draws its own random numbers") {
  Bag model;
  model.add("w", {1});
  Engine engine(model, SGD(), micro_batches(2));
  std::set<std::vector<float>> draws;
  for (int loop = 0; loop < 4; ++loop) {
    for ([[maybe_unused]] MicroBatch micro : engine.micro_batches()) {
      draws.insert(rand({2}).to_vector());
    }
    if (loop % 2 == 1) engine.step();
  }
  CHECK(draws.size() == 8);
}

TEST_CASE("contributions are added in global order") {
  // In fp32, ((2^24 + 1) + 1) - 2^24 is 0; most other orders give 1 or 2.
  const std::vector<float> slopes = {0x1p24F, 1, 1, -0x1p24F};
  const auto gradient = [&](int64_t presum) {
    return without_recompute([&](const Layout& layout, Observed& seen) {
      Bag model;
      const Tensor w = model.add("w", {1});
      Recipe recipe = micro_batches(4);
      recipe.presum = presum;
      Engine engine(model, SGD({.lr = 1}), recipe, layout);
      for (MicroBatch micro : engine.micro_batches()) (w * slopes[micro.index]).backward();
      seen.add(w.grad() * 4);
    });
  };
  check_numbers(gradient(1), {0});
  check_numbers(gradient(2), {1});  // (2^24 + 1) + (1 - 2^24)
  check_numbers(gradient(3), {0});
}

TEST_CASE("clipping leaves a small gradient alone") {
  Bag model;
  const Tensor w = model.add("w", {0, 0});
  Engine engine(model, SGD({.lr = 1}), {.clip = 10});
  step_along(engine, w, {3, 4});
  CHECK(w.to_vector() == std::vector<float>{-3, -4});
}

TEST_CASE("the logged rate is the one used") {
  check_numbers(without_recompute([](const Layout& layout, Observed& seen) {
                  Bag model;
                  const Tensor w = model.add("w", {0});
                  Recipe recipe = micro_batches(3);
                  recipe.schedule = constant_schedule({.warmup = 4});
                  Engine engine(model, SGD({.lr = 1}), recipe, layout);
                  for (int step = 0; step < 4; ++step) seen.add(step_along(engine, w, {1}).lr);
                  seen.add(w);
                }),
                {0.25, 0.5, 0.75, 1, -2.5});
}

TEST_CASE("a micro-batch without targets counts for nothing, and a step without any says so") {
  const Observed outcome = without_recompute([](const Layout& layout, Observed& seen) {
    Bag model;
    const Tensor w = model.add("w", {1});
    Engine engine(model, AdamW({.lr = 0.5, .weight_decay = 0}), micro_batches(3), layout);
    for (int64_t with_targets : {1, -1}) {
      for (MicroBatch micro : engine.micro_batches()) {
        micro.set_weight(micro.index == with_targets);
        (w * (micro.index == with_targets ? 2.F : NAN)).backward();
      }
      const StepResult result = engine.step();
      seen.add(result.skipped);
      seen.add(result.loss);
      seen.add(w);
    }
  });
  CHECK(outcome.texts[0].empty());
  CHECK_THAT(outcome.texts[1], mentions("targets"));
  check_numbers(outcome, {2, 0.5, 0, 0.5});
}

TEST_CASE("two loops and a pass outside them add up in one step") {
  check_numbers(without_recompute([](const Layout& layout, Observed& seen) {
                  Bag model;
                  const Tensor w = model.add("w", {1});
                  Engine engine(model, SGD({.lr = 1}), micro_batches(3), layout);
                  for (MicroBatch micro : engine.micro_batches()) (w * micro.index).backward();
                  (w * 10).backward();
                  const StepResult result = step_along(engine, w, {100});
                  seen.numbers = {result.grad_norm, result.loss};
                }),
                {111, 111});
}

TEST_CASE("evaluation counts every sample once, and leaves the random numbers alone") {
  const auto run = [](bool evaluates) {
    return without_recompute([=](const Layout& layout, Observed& seen) {
      Bag model;
      const Tensor w = model.add("w", {2});
      Engine engine(model, SGD({.lr = 1}), {.global_batch = 6, .micro_batch = 3}, layout);
      const auto measure = [&](const MicroBatch& micro) {
        micro.set_weight(static_cast<double>(micro.size));
        const Tensor samples = arange(micro.first_sample, micro.first_sample + micro.size);
        return (w * samples).mean() + rand({}) * (model.is_training() ? 1 : 0);
      };
      seen.add(evaluates ? engine.evaluate(11, measure) : 10.0);
      for (MicroBatch micro : engine.micro_batches()) measure(micro).backward();
      seen.add(engine.step().loss);
      seen.add(rand({}));
    });
  };
  check_same(run(true), run(false));
}

TEST_CASE("a step that is skipped for an infinite input leaves the running statistics alone") {
  check_numbers(without_recompute([](const Layout& layout, Observed& seen) {
                  BatchNorm1d model(1);
                  Engine engine(model, SGD({.lr = 1}), micro_batches(2), layout);
                  for (MicroBatch micro : engine.micro_batches()) {
                    const float last = micro.index == 1 ? INFINITY : 3;
                    model(tensor({1, last}, Shape{2, 1})).sum().backward();
                  }
                  seen.add(engine.step().skipped.empty());
                  seen.add(model.running_mean);
                  seen.add(model.running_var);
                }),
                {0, 0, 1});
}

TEST_CASE("a micro-batch that counts for nothing does not cost the others their statistics") {
  BatchNorm1d model(1);
  Engine engine(model, SGD({.lr = 1}), micro_batches(2));
  for (MicroBatch micro : engine.micro_batches()) {
    micro.set_weight(micro.index == 0);
    model(tensor({1, micro.index == 0 ? 3 : NAN}, Shape{2, 1})).sum().backward();
  }
  CHECK(engine.step().skipped.empty());
  CHECK(model.running_mean.item() == Approx(0.2));
}

}  // namespace
}  // namespace lockstep::testing::step_test
