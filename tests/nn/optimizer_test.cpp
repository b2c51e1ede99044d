#include <cmath>

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/nn/optimizers/adafactor.hpp"
#include "lockstep/nn/optimizers/adagrad.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/nn/optimizers/lamb.hpp"
#include "lockstep/nn/optimizers/lion.hpp"
#include "lockstep/nn/optimizers/rmsprop.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/nn/optimizers/weight_average.hpp"
#include "lockstep/nn/schedule.hpp"
#include "lockstep/runtime/memory.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"
#include "tests/support/fixtures.hpp"

namespace lockstep::optimizer_test {
namespace {

using namespace testing;

/// The weights after a step for each row of gradients, or else their average.
FixtureOp trained_by(const std::string& name, const ParamGroup& group, bool clips,
                     bool averages = false) {
  const auto train = [=](Call x) {
    const Tensor weights = (x[0].is_contiguous() ? x[0].clone() : strided_copy(x[0])).detach();
    Optimizer optimizer({{weights.requires_grad_()}, group.rule, group.lr});
    if (averages) optimizer = with_weight_average(optimizer, {.decay = 0.75});
    for (int64_t step = 0; step < x[1].size(0); ++step) {
      optimizer.zero_grad();
      (weights * x[1][step]).sum().backward();
      if (clips) clip_grad_norm_({weights}, 5);
      optimizer.step();
    }
    return averages ? optimizer.state_of(weights).tensors.at(kWeightAverageState)
                    : weights.detach();
  };
  return {name, train, {1e-6, 3e-7}};
}

template <class Options>
FixtureOp training(const std::string& name, const Options& options, bool clips = true) {
  return trained_by(name, {{}, make_update_rule(options), options.lr}, clips);
}

TEST_CASE("optimizers and clipping follow PyTorch") {
  check_fixtures(
      "optimizers",
      {training("adam_defaults", AdamOptions{}), training("adamw_defaults", AdamWOptions{}),
       training("sgd_defaults", SGDOptions{}),
       training("adam", AdamOptions{0.1, {0.8, 0.9}, 0.01, 0.3}),
       training("adamw", AdamWOptions{0.1, {0.8, 0.9}, 0.01, 0.3}),
       training("momentum", SGDOptions{0.1, 0.9, 0.25, 0.3}),
       training("nesterov", SGDOptions{.lr = 0.1, .momentum = 0.9, .nesterov = true}),
       training("rmsprop_defaults", RMSpropOptions{}),
       training("rmsprop_momentum", RMSpropOptions{0.01, 0.9, 0.01, 0.3, 0.8}),
       training("rmsprop_centered", RMSpropOptions{.centered = true}),
       training("rmsprop_both", RMSpropOptions{.momentum = 0.8, .centered = true}),
       training("adagrad_defaults", AdaGradOptions{}),
       training("adagrad", AdaGradOptions{0.1, 0.2, 0.3, 0.4, 0.01}),
       training("adafactor_defaults", AdafactorOptions{}),
       training("adafactor", AdafactorOptions{0.6, -0.5, {0.2, 0.7}, 1.1, 0.3}),
       training("lion", LionOptions{0.1, {0.8, 0.9}, 0.3}, false),
       training("lamb", LambOptions{0.1, {0.8, 0.9}, 0.01, 0.3}, false),
       training("lamb_limited", LambOptions{0.1, {0.8, 0.9}, 0.01, 0.3, false, 0.2, 0.3}, false),
       trained_by("averaged", {{}, make_update_rule(AdafactorOptions{}), 0.1}, false, true)});
}

TEST_CASE("another optimizer goes on from a copy of the state") {
  const Tensor a = random_tensor({3, 4}, 1).requires_grad_();
  const auto step = [](Optimizer& optimizer, const Tensor& weights) {
    optimizer.zero_grad();
    (weights * weights * weights).sum().backward();
    optimizer.step();
  };
  Adafactor first({a}, {});
  CHECK(first.state_of(a).tensors.empty());
  step(first, a);
  ParamState state = first.state_of(a);
  CHECK(state.tensors.at("row_var").shape() == Shape{3, 1});
  const Tensor b = a.detach().clone().requires_grad_();
  step(first, a);
  Adafactor second({b}, {});
  second.set_state(b, state);
  step(second, b);
  CHECK(same_bits(a, b));
  CHECK_THROWS_WITH(second.state_of(a), mentions("none of its groups"));
  state.tensors["col_var"] = zeros({4});
  CHECK_THROWS_WITH(second.set_state(b, state), mentions("'col_var' of shape [1, 4]"));
}

TEST_CASE("an update has the same bits on any target and however the parameter is cut") {
  constexpr int64_t kSize = 9001;
  const Tensor start = random_tensor({kSize}, 1), gradient = random_tensor({kSize}, 2);
  for (const auto& rule :
       {make_update_rule(AdamWOptions{}), make_update_rule(SGDOptions{}),
        make_update_rule(SGDOptions{.momentum = 0.9, .weight_decay = 0.1}),
        make_update_rule(RMSpropOptions{.momentum = 0.5}), make_update_rule(AdaGradOptions{}),
        with_weight_average(LION()).param_groups()[0].rule}) {
    const auto updated = [&](int64_t run, bool scale_first) {
      const Tensor weights = start.clone();
      const Tensor state = zeros({2, kSize});
      for (int64_t step = 1; step <= 3; ++step) {
        for (int64_t first = 0; first < kSize; first += run) {
          const auto part = [&](const Tensor& all) { return all.slice(0, first, first + run); };
          Update update{part(weights), {}, step, 0.1, part(gradient), {0.3F, 1.7F, 0.9F}};
          for (size_t i = 0; i < rule->state_names().size(); ++i)
            update.state.push_back(part(state[i]));
          if (scale_first) {
            update.unscaled_gradient = update.gradient();
            update.gradient_factors = {1, 1, 1};
          }
          rule->apply(update);
        }
      }
      return weights.to_vector();
    };
    const std::vector<float> expected = updated(kSize, true);
    for_each_vector_target([&] {
      CHECK((same_on_any_threads([&] { return updated(kSize, false); }) == expected));
      CHECK((updated(77, false) == expected));
    });
  }
}

TEST_CASE("groups have their own settings, and a parameter without a gradient stays still") {
  const Tensor a = ones({2}).requires_grad_(), b = ones({}).requires_grad_();
  const Tensor late = ones({1}).requires_grad_();
  AdamW optimizer({a, late}, {.lr = 0.1, .weight_decay = 0.5});
  optimizer.add_param_group({b}, {.lr = 0.25, .weight_decay = 0});
  (a * b).sum().backward();
  optimizer.step();
  check_close(a, {0.85F, 0.85F});
  check_close(b, {0.75F});
  check_close(late, {1.0F});
  CHECK(memory_stats().now[Category::optimizer] > 0);

  optimizer.zero_grad();
  optimizer.param_groups()[0].lr = 0.2;
  late.sum().backward();
  optimizer.step();
  check_close(a, {0.85F, 0.85F});
  check_close(late, {0.7F});  // a first update, of the full rate
}

TEST_CASE("a 16-bit leaf is updated, and a step outdates the graphs that saved it") {
  const DType dtype = GENERATE(DType::float32, DType::bfloat16);
  const Tensor w = full({3}, 2, dtype).requires_grad_();
  SGD optimizer({w}, {.lr = 0.125});
  const Tensor loss = (w * w).sum();
  loss.backward({.retain_graph = true});
  optimizer.step();
  CHECK(w.to_vector() == std::vector<float>(3, 1.5F));
  CHECK_THROWS_WITH(loss.backward(), mentions("in place"));
}

TEST_CASE("clipping reports the norm over all parameters") {
  const Tensor a = ones({}).requires_grad_(), b = ones({1}).requires_grad_();
  (3 * a + 4 * b).sum().backward();
  CHECK(clip_grad_norm_({a, b, ones({2})}, 10) == 5);
  CHECK(clip_grad_norm_({a, b}, 1) == 5);
  check_close(a.grad(), {0.6F});
  check_close(b.grad(), {0.8F});
}

TEST_CASE("bad optimizer settings are refused by name") {
  const Tensor w = ones({2}).requires_grad_();
  CHECK_THROWS_WITH(AdamW({.lr = -1}), mentions("lr is -1"));
  CHECK_THROWS_WITH(Adam({.betas = {0.9, 1}}), mentions("betas[1] is 1"));
  CHECK_THROWS_WITH(AdamW({.eps = NAN}), mentions("eps is nan"));
  CHECK_THROWS_WITH(SGD({.nesterov = true}), mentions("nesterov needs a momentum"));
  CHECK_THROWS_WITH(Lamb({.max_coeff = 0}), mentions("max_coeff is 0"));
  CHECK_THROWS_WITH(Adafactor({.d = 0.5}), mentions("d is 0.5"));
  CHECK_THROWS_WITH(with_weight_average(LION(), {.decay = 1}), mentions("decay is 1"));
  CHECK_THROWS_WITH(SGD({w, w}, {}), mentions("listed twice"));
  CHECK_THROWS_WITH(SGD({w * 2}, {}), mentions("leaf"));
  CHECK_THROWS_WITH(AdamW({.lr = 1}).step(), mentions("Engine"));
}

void check_factors(const Schedule& schedule, const std::vector<double>& expected) {
  for (int64_t step = 1; step <= expected.size(); ++step) {
    CAPTURE(step);
    CHECK(schedule(step) == Approx(expected[step - 1]).margin(1e-12));
  }
}

TEST_CASE("schedules warm up in equal steps and end at their minimum") {
  check_factors(constant_schedule({.warmup = 4}), {0.25, 0.5, 0.75, 1, 1});
  check_factors(linear_schedule({6, 2, 0.2}), {0.5, 1, 0.8, 0.6, 0.4, 0.2, 0.2});
  check_factors(cosine_schedule({5, 2, 0.2}), {0.5, 1, 0.8, 0.4, 0.2});
  check_factors(wsd_schedule({6, 2}, 2), {0.5, 1, 1, 1, 0.5, 0});
  check_factors(cosine_schedule({.steps = 2, .warmup = 4}), {0.25, 0.5});
  CHECK_THROWS_WITH(cosine_schedule({}), mentions("steps is 0"));
  CHECK_THROWS_WITH(linear_schedule({5, 0, 2}), mentions("min_factor is 2"));
  CHECK_THROWS_WITH(wsd_schedule({6, 2}, 5), mentions("4 steps after the warm-up"));
}

}  // namespace
}  // namespace lockstep::optimizer_test
