// Weighting, clipping, mixed precision, skipped steps and misuse of an engine.
#include <sys/resource.h>

#include <cmath>
#include <csignal>
#include <set>

#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/dist/job.hpp"
#include "lockstep/nn/modules/batch_norm.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/runtime/memory.hpp"
#include "lockstep/runtime/random.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/paths.hpp"

namespace lockstep::testing::step_test {
namespace {

Recipe micro_batches(int64_t count, DType precision = DType::float32) {
  return {.global_batch = count, .micro_batch = 1, .precision = precision};
}

Observed without_recompute(const RankBody& body) { return everywhere(body, {1, 2, 3}, false); }

// One step in which every micro-batch has the loss sum(w * slopes).
StepResult step_along(Engine& engine, const Tensor& w, const std::vector<float>& slopes) {
  for ([[maybe_unused]] MicroBatch micro : engine.micro_batches()) {
    (w * tensor(slopes)).sum().backward();
  }
  return engine.step();
}

std::string error_on_two_ranks(const std::function<void(Engine&, const Tensor&)>& body) {
  Observed outcome;
  outcome.add_error_of([&] {
    run_ranks_as_threads({.ranks = 2, .timeout_seconds = 60}, [&] {
      Bag model;
      const Tensor w = model.add("w", {1});
      Engine engine(model, SGD({.lr = 1}), micro_batches(2), {.stage = 3});
      body(engine, w);
    });
  });
  return outcome.texts[0];
}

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

TEST_CASE("clipping leaves a small gradient alone") {
  Bag model;
  const Tensor w = model.add("w", {0, 0});
  Engine engine(model, SGD({.lr = 1}), {.clip = 10});
  step_along(engine, w, {3, 4});
  CHECK(w.to_vector() == std::vector<float>{-3, -4});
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

TEST_CASE("ranks that do different things get a named error") {
  CHECK_THAT(error_on_two_ranks([](Engine& engine, const Tensor& w) {
               if (rank() == 1) engine.weights_hash();
               step_along(engine, w, {1});
             }),
             mentions("hashing the weights") && mentions("starting the micro-batches of step 1"));

  CHECK_THAT(error_on_two_ranks([](Engine& engine, const Tensor& w) {
               for (MicroBatch micro : engine.micro_batches()) {
                 (w * 1).backward();
                 if (micro.index == 1) engine.zero_grad();
               }
             }),
             mentions("disagree on zero_grad"));

  CHECK_THAT(error_on_two_ranks([](Engine& engine, const Tensor& w) {
               (w * rank()).backward();
               engine.step();
             }),
             mentions("all ranks must compute the same"));

  CHECK_THAT(error_on_two_ranks([](Engine& engine, const Tensor&) {
               for (MicroBatch micro : engine.micro_batches()) {
                 if (micro.index == 0) break;
               }
               engine.zero_grad();
               engine.step();
             }),
             mentions("left a loop over micro-batches early"));

  CHECK_THAT(error_on_two_ranks([](Engine&, const Tensor&) {
               manual_seed(rank());
               Bag other;
               other.add("w", {1});
               const Engine second(other, SGD({.lr = 1}));
             }),
             mentions("differ in their seed"));
}

TEST_CASE("misuse on one rank is refused, and training can go on") {
  Bag model;
  const Tensor w = model.add("w", {1});
  CHECK_THROWS_WITH(Engine(model, SGD(), {.global_batch = 5, .micro_batch = 2}),
                    mentions("does not divide"));
  CHECK_THROWS_WITH(Engine(model, SGD(), {}, {.stage = 2, .offload_params = Offload::cpu}),
                    mentions("needs stage 3"));
  CHECK_THROWS_WITH(Engine(model, SGD({ones({1}).requires_grad_()}, {})),
                    mentions("no parameters of the model"));

  Engine engine(model, SGD({.lr = 1}), micro_batches(2));
  const auto in_loop = [&](const std::function<void(const MicroBatch&)>& body) {
    for (MicroBatch micro : engine.micro_batches()) {
      (w * 100).backward();
      body(micro);
    }
  };
  CHECK_THROWS_WITH(in_loop([&](auto&) { engine.step(); }), mentions("inside a loop"));
  CHECK_THROWS_WITH(in_loop([&](auto&) { w.grad(); }), mentions("inside a loop"));
  CHECK_THROWS_WITH(in_loop([](auto& micro) { micro.set_weight(2); }), mentions("set_weight"));
  CHECK_THROWS_WITH(engine.step(), mentions("incomplete"));
  CHECK(step_along(engine, w, {3}).grad_norm == 3);
  CHECK_THAT(engine.step().skipped, mentions("no backward pass"));
}

TEST_CASE("an engine says when a setting buys nothing") {
  Bag model;
  model.add("w", {1});
  const Engine engine(model, SGD(), micro_batches(4), {.stage = 3, .recompute = {1}});
  CHECK_THAT(engine.describe(), mentions("stage 3 saves nothing on one rank") &&
                                    mentions("accumulation 4") &&
                                    mentions("1 block is recomputed"));
}

TEST_CASE("a change to an engine's grad() is refused, not lost") {
  Bag model;
  const Tensor w = model.add("w", {1, 1});
  Engine engine(model, SGD({.lr = 1}));
  (w * tensor({3, 4})).sum().backward();
  CHECK_THROWS_WITH(clip_grad_norm_(model.parameters(), 1), mentions("Recipe::clip"));
  CHECK_THROWS_WITH(w.grad().zero_(), mentions("'block.w' is a copy"));
  CHECK(w.grad().clone().mul_(2).sum().item() == 14);
  CHECK(engine.step().grad_norm == 5);
}

TEST_CASE("what a failed pass has added reaches no step, and the model's zero_grad clears it") {
  Bag model;
  const Tensor early = model.add("early", {1});
  const Tensor late = model.add("late", {1});
  Engine engine(model, SGD({.lr = 1}));
  const Tensor hidden = early * 1;
  hidden.register_hook([](const Tensor&) -> Tensor { throw Error("halfway"); });
  CHECK_THROWS_WITH((hidden * late).backward(), mentions("halfway"));
  CHECK_THROWS_WITH(step_along(engine, late, {3}), mentions("incomplete"));

  model.zero_grad();
  (late * 2).backward();
  const StepResult result = engine.step();
  CHECK(result.grad_norm == 2);
  CHECK(result.loss == 2);
}

TEST_CASE("a step that threw halfway is not taken again") {
  struct FailsOnce : UpdateRule {
    mutable int calls = 0;
    std::vector<std::string> state_names() const override { return {}; }
    void apply(const Update& update) const override {
      if (++calls == 2) throw OutOfMemory("no room");
      update.weights.sub_(update.gradient());
    }
  };
  Bag model;
  const Tensor a = model.add("a", {1});
  const Tensor b = model.add("b", {1});
  Engine engine(model, Optimizer(std::make_shared<FailsOnce>(), 1));
  (a * b).backward();
  CHECK_THROWS_AS(engine.step(), OutOfMemory);
  CHECK_THROWS_WITH(engine.step(), mentions("only some of the weights"));
  engine.zero_grad();
  CHECK_THROWS_WITH(step_along(engine, a, {1}), mentions("only some of the weights"));
}

TEST_CASE("a rank that ran out of memory in a gather cannot go on") {
  CHECK_THAT(error_on_two_ranks([](Engine&, const Tensor& w) {
               if (rank() == 0) return;
               set_memory_limit(1);
               Observed().add_error_of([&] { const View view = w; });
               set_memory_limit(0);
               w.item();
             }),
             mentions("after an error in a transfer"));
}

TEST_CASE("an engine that ran out of memory leaves the random numbers to the next one") {
  const auto first_draw = [](bool fail_first) {
    manual_seed(5);
    Bag model;
    model.add("w", {1});
    if (fail_first) {
      set_memory_limit(1);
      CHECK_THROWS_AS(Engine(model, SGD()), OutOfMemory);
      set_memory_limit(0);
    }
    Engine engine(model, SGD());
    float draw = 0;
    for ([[maybe_unused]] MicroBatch micro : engine.micro_batches()) draw = rand({1}).item();
    return draw;
  };
  CHECK(first_draw(true) == first_draw(false));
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

TEST_CASE("a view from before the engine is refused, since it would never see an update") {
  Bag model;
  const Tensor w = model.add("w", {1, 2});
  const Tensor early = w[0];
  Engine engine(model, SGD({.lr = 1}));
  CHECK_THROWS_WITH(early * 2, mentions("'block.w' was made before its engine"));

  const Tensor late = w[0];
  for (int step = 0; step < 2; ++step) {
    (late * 2).backward();
    engine.step();
  }
  CHECK(late.item() == -3);
}

TEST_CASE("a View that keeps a parameter gathered puts off the step, and loses nothing") {
  Bag model;
  const Tensor w = model.add("w", {1});
  Engine engine(model, SGD({.lr = 1}), {}, {.stage = 3, .offload_params = Offload::cpu});
  (w * 3).backward();
  {
    const View held = w;
    CHECK_THROWS_WITH(engine.step(), mentions("drop views"));
  }
  CHECK(engine.step().step == 1);
  CHECK(w.item() == -2);
}

TEST_CASE("offloaded state has no name on disk, and a full disk changes no weight") {
  const ScratchDir folder;
  Bag model;
  const Tensor a = model.add("a", {1});
  const Tensor b = model.add("b", std::vector<float>(1 << 20, 1));
  Engine engine(model, SGD({.lr = 1, .momentum = 0.5}), {},
                {.offload_optimizer = Offload::disk, .offload_dir = folder.path()});
  (a + b[0]).backward();

  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{1 << 20, before.rlim_max};  // room for the state of a, but not of b
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  Observed full;
  full.add_error_of([&] { engine.step(); });
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  CHECK_THAT(full.texts[0], mentions(folder.path()) && mentions("Free some space"));
  CHECK(a.item() == 1);

  CHECK(engine.step().step == 1);
  CHECK(a.item() == 0);
  CHECK(std::filesystem::is_empty(folder.path()));
}

}  // namespace
}  // namespace lockstep::testing::step_test
