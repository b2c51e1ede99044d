// Sums and loss scales that must stay inside fp16's range.
#include "lockstep/nn/optimizers/sgd.hpp"
#include "tests/support/catch.hpp"
#include "tests/zero/steps.hpp"

namespace lockstep::testing::fp16_ranges_test {
namespace {

TEST_CASE("a presum that travels in fp16 overflows no sooner than its terms") {
  const int64_t presum = GENERATE(1, 2, 3);
  const Observed outcome = without_recompute([=](const Layout& layout, Observed& seen) {
    Bag model;
    const Tensor w = model.add("w", {0});
    Recipe recipe = micro_batches(6, DType::float16);
    recipe.presum = presum;
    recipe.reduce_dtype = DType::float16;
    recipe.loss_scale = LossScale{.initial = 16384};
    Engine engine(model, SGD({.lr = 1}), recipe, layout);
    for (const MicroBatch micro : engine.micro_batches()) {
      micro.set_weight(4096);
      ((w * 1).to(DType::float32) * 3).backward();
    }
    seen.add(engine.step().skipped);
    seen.add(w);
  });
  CHECK(outcome.texts[0].empty());
  check_numbers(outcome, {-3});
}

TEST_CASE("nor does it lose the smallest gradient that fp16 holds") {
  Bag model;
  const Tensor w = model.add("w", {0});
  Engine engine(model, SGD({.lr = 0x1p24}),
                {.global_batch = 2, .micro_batch = 1, .presum = 2, .reduce_dtype = DType::float16});
  step_along(engine, w, {0x1p-24F});
  CHECK(w.item() == -1);
}

TEST_CASE("an engine without a loss scale lowers the one that made it overflow") {
  Bag models[2];
  const Tensor a = models[0].add("a", {1});
  const Tensor b = models[1].add("b", {1});
  Engine generator(models[0], SGD({.lr = 0}), micro_batches(1));
  Engine critic(models[1], SGD({.lr = 0}),
                {.precision = DType::float16, .loss_scale = LossScale{1024}});
  std::string marks;
  for (int step = 0; step < 3; ++step) {
    for ([[maybe_unused]] const MicroBatch micro : generator.micro_batches()) {
      ((a.to(DType::float16) * b).to(DType::float32) * 128).backward();
    }
    marks += generator.step().skipped.empty() ? '.' : 'x';
    critic.zero_grad();
  }
  CHECK(marks == "xx.");
}

// The owner of the loop has gradients of 1, and its guest of `slope`. Returns a mark for each of
// the guest's steps, x for one that overflowed, and both weights.
Observed train_two(std::optional<LossScale> owners, LossScale guests, double slope,
                   bool in_one_pass) {
  return without_recompute([=](const Layout& layout, Observed& seen) {
    Bag models[2];
    const Tensor a = models[0].add("a", {0});
    const Tensor b = models[1].add("b", {0});
    Recipe recipe = micro_batches(3, owners ? DType::float16 : DType::float32);
    recipe.loss_scale = owners;
    Engine owner(models[0], SGD({.lr = 1}), recipe, layout);
    recipe.precision = DType::float16;
    recipe.loss_scale = guests;
    Engine guest(models[1], SGD({.lr = 1 / slope}), recipe, layout);

    std::string marks;
    for (int step = 0; step < 4; ++step) {
      for ([[maybe_unused]] const MicroBatch micro : owner.micro_batches()) {
        const Tensor first = (a * 1).to(DType::float32);
        const Tensor second = (b * 1).to(DType::float32) * slope;
        if (!in_one_pass) first.backward();
        (in_one_pass ? first + second : second).backward();
      }
      owner.step();
      marks += guest.step().skipped.empty() ? '.' : 'x';
    }
    seen.add(marks);
    seen.add(a);
    seen.add(b);
  });
}

TEST_CASE("an engine that overflows in another's loop lowers the scale of its passes") {
  const bool in_one_pass = GENERATE(false, true);
  // 128 overflows at scales of 1024 and 512.
  const Observed outcome =
      train_two(LossScale{.initial = 1024}, {.initial = 1024}, 128, in_one_pass);
  CHECK(outcome.texts[0] == "xx..");
  check_numbers(outcome, {-4, -2});
}

TEST_CASE("a pass through two engines takes the smaller scale, and an overflow halves that") {
  const Observed outcome = train_two(LossScale{.initial = 512}, {.initial = 32768}, 128, true);
  CHECK(outcome.texts[0] == "x...");
  check_numbers(outcome, {-4, -3});
}

TEST_CASE("an engine keeps its loss scale in the loop of one that has none") {
  const Observed outcome = train_two({}, {.initial = 32768}, 0x1p-28, GENERATE(false, true));
  check_numbers(outcome, {-4, -4});  // unscaled, fp16 would round that gradient to 0
}

}  // namespace
}  // namespace lockstep::testing::fp16_ranges_test
