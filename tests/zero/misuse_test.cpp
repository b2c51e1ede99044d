// What an engine refuses, and what it leaves behind when something fails.
#include <sys/resource.h>

#include <csignal>

#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/dist/job.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/runtime/memory.hpp"
#include "lockstep/runtime/random.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"
#include "tests/zero/steps.hpp"

namespace lockstep::testing::misuse_test {
namespace {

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
}  // namespace lockstep::testing::misuse_test
