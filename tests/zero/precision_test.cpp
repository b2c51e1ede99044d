// 16-bit weights, the loss scale and skipped steps.
#include <cmath>

#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "tests/support/catch.hpp"
#include "tests/zero/steps.hpp"

namespace lockstep::testing::precision_test {
namespace {

TEST_CASE("many bf16 contributions add up exactly, and a penalty does not depend on their number") {
  for (int64_t count : {16, 128, 512}) {
    for (DType reduce_dtype : {DType::float32, DType::bfloat16}) {
      check_numbers(everywhere(
                        [=](const Layout& layout, Observed& seen) {
                          Bag model;
                          const Tensor w = model.add("w", {1});
                          Recipe recipe = micro_batches(count, DType::bfloat16);
                          recipe.clip = 1.5;
                          recipe.reduce_dtype = reduce_dtype;
                          Engine engine(model, SGD({.lr = 0.5}), recipe, layout);
                          for ([[maybe_unused]] MicroBatch micro : engine.micro_batches())
                            (w + square(w)).backward();
                          seen.add(engine.step().grad_norm);
                          seen.add(w);
                        },
                        count == 16 ? std::vector{1, 2, 3} : std::vector{1}, false),
                    {3, 0.25});
    }
  }
}

TEST_CASE("the loss scale reaches neither the norm nor the update") {
  for (DType precision : {DType::float32, DType::float16}) {
    check_numbers(without_recompute([=](const Layout& layout, Observed& seen) {
                    Bag model;
                    const Tensor w = model.add("w", {0, 0});
                    Recipe recipe = micro_batches(2, precision);
                    recipe.clip = 1;
                    recipe.loss_scale = LossScale{.initial = 1024};
                    Engine engine(model, SGD({.lr = 1}), recipe, layout);
                    seen.add(step_along(engine, w, {3, 4}).grad_norm);
                    seen.add(w);
                  }),
                  {5, -0.6, -0.8}, precision == DType::float32 ? 1e-6 : 1e-3);
  }
}

TEST_CASE("nor does it reach a pass outside the loop, or a tensor of no engine") {
  Bag model;
  const Tensor w = model.add("w", {0});
  const Tensor other = tensor({0}).requires_grad_();
  Engine engine(model, SGD({.lr = 1}), {.loss_scale = LossScale{.initial = 1024}});
  (w * 3 + other * 5).backward();
  CHECK(other.grad().item() == 5);
  CHECK(engine.step().grad_norm == 3);
}

TEST_CASE("the loss scale falls until fp16 stops overflowing, and grows again") {
  const Observed outcome = without_recompute([](const Layout& layout, Observed& seen) {
    Bag model;
    const Tensor w = model.add("w", {1});
    Recipe recipe = micro_batches(2, DType::float16);
    recipe.loss_scale = LossScale{.initial = 131072, .growth_interval = 2};
    Engine engine(model, SGD({.lr = 0.125}), recipe, layout);
    for (int step = 0; step < 6; ++step) {
      for ([[maybe_unused]] MicroBatch micro : engine.micro_batches()) {
        (w * 1).to(DType::float32).backward();
      }
      seen.add(engine.step().skipped.empty());
    }
    seen.add(w);
  });
  check_numbers(outcome, {0, 0, 1, 1, 0, 1, 0.625});  // fp16 holds 32768 but not 65536
}

TEST_CASE("hysteresis puts off halving the loss scale, and a schedule can wait for updates") {
  const bool consecutive = GENERATE(false, true);
  Bag model;
  const Tensor w = model.add("w", {1});
  Recipe recipe = micro_batches(1, DType::float16);
  recipe.loss_scale = LossScale{.initial = 1024,
                                .growth_interval = 3,
                                .hysteresis = 2,
                                .consecutive_hysteresis = consecutive};
  recipe.schedule = [](int64_t step) { return static_cast<double>(step); };
  recipe.schedule_counts_skipped = false;
  Engine engine(model, SGD({.lr = 1}), recipe);
  // A gradient of 96 overflows at a scale of 1024 but not at 512.
  std::string skipped;
  double rate = 1;
  for (const double gradient : {96, 1, 96, 96, 96, 96, 96, 96, 96, 96}) {
    for ([[maybe_unused]] MicroBatch micro : engine.micro_batches()) {
      ((w * 1).to(DType::float32) * gradient).backward();
    }
    const StepResult result = engine.step();
    CHECK(result.lr == rate);
    rate += result.skipped.empty();
    skipped += result.skipped.empty() ? '.' : 'x';
  }
  CHECK(skipped == (consecutive ? "x.xx...xx." : "x.x...xx.."));
}

TEST_CASE("small updates of a bf16 weight add up in its master copy") {
  const Observed outcome = without_recompute([](const Layout& layout, Observed& seen) {
    Bag model;
    const Tensor w = model.add("w", {1});
    Engine engine(model, SGD({.lr = 1e-4}), micro_batches(1, DType::bfloat16), layout);
    for (int step = 0; step < 100; ++step) step_along(engine, w, {1});
    seen.add(w);
    engine.param_groups()[0].lr = 0.98;  // leaves 0.01, where bf16 is fine enough to show it
    step_along(engine, w, {1});
    seen.add(w);
  });
  CHECK(outcome.numbers[0] == 0.98828125);
  CHECK(outcome.numbers[1] == Approx(0.01).margin(1e-4));
}

TEST_CASE("a placed bf16 weight can be read and set") {
  const Observed outcome = without_recompute([](const Layout& layout, Observed& seen) {
    Bag model;
    const Tensor w = model.add("w", std::vector<float>(3000, 1.001F), Shape{2, 1500});
    Engine engine(model, SGD({.lr = 1}), micro_batches(1, DType::bfloat16), layout);
    seen.add(to_string(w.shape()) + to_string(w.dtype()));
    seen.add(w[1][1499]);
    {
      const NoGrad no_grad;
      w[1].fill_(5);
    }
    step_along(engine, w, {1});
    seen.add(w[1][1499]);
    seen.add(w[0][0]);  // its master kept the 0.001 that bf16 cannot hold
  });
  CHECK(outcome.texts[0] == "[2, 1500]bf16");
  check_numbers(outcome, {1, 4, 0.001}, 1e-5);
}

TEST_CASE("a step with a non-finite gradient changes nothing, and many in a row are an error") {
  const Observed outcome = without_recompute([](const Layout& layout, Observed& seen) {
    Bag model;
    const Tensor all[] = {model.add("a", {1}), model.add("b", {1}), model.add("c", {1})};
    Recipe recipe = micro_batches(3);
    recipe.max_skipped_steps = 3;
    Engine engine(model, AdamW({.lr = 0.1, .weight_decay = 0}), recipe, layout);
    const auto step = [&](float slope) {
      for (MicroBatch micro : engine.micro_batches()) {
        (all[0] + all[1] * (micro.index == 1 ? slope : 1.F) + all[2]).backward();
      }
      return engine.step();
    };
    seen.add(step(INFINITY).skipped);
    step(1);
    seen.add(all[0]);  // a first Adam step
    step(NAN);
    step(INFINITY);
    seen.add_error_of([&] { step(INFINITY); });
  });
  CHECK_THAT(outcome.texts[0], mentions("'block.b' is not finite"));
  CHECK_THAT(outcome.texts[1], mentions("3 steps in a row"));
  check_numbers(outcome, {0.9});
}

TEST_CASE("an overflow in an fp16 forward pass is reported as that") {
  Bag model;
  const Tensor w = model.add("w", {300});
  Engine engine(model, SGD({.lr = 1}), micro_batches(1, DType::float16));
  for ([[maybe_unused]] MicroBatch micro : engine.micro_batches()) square(square(w)).backward();
  CHECK_THAT(engine.step().skipped, mentions("forward pass overflowed fp16"));
}

}  // namespace
}  // namespace lockstep::testing::precision_test
