#include "lockstep/zero/global_batch.hpp"
#include "lockstep/autograd/metric.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/dropout.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "lockstep/dist/job.hpp"
#include "lockstep/nn/containers.hpp"
#include "lockstep/nn/modules/activation.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/nn/state_dict.hpp"
#include "lockstep/runtime/random.hpp"
#include "lockstep/zero/collectives.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::global_batch_test {
namespace {

TEST_CASE("collectives give all ranks the same tensors, in rank order") {
  const Observed outcome =
      run_in({.ranks = 3, .disturbance = 1}, [](const Layout&, Observed& seen) {
        seen.add(all_gather(full({rank(), 2}, rank(), DType::int64)));
        seen.add(all_gather(full({}, rank(), DType::boolean)));
        const float terms[] = {1e8F, 1, -1e8F};  // any other order but the reverse gives 1
        seen.add(all_reduce(full({}, terms[rank()])));
        seen.add(all_reduce(full({1}, rank() == 0 ? 256 : 1, DType::bfloat16)));
        seen.add(all_reduce(full({1}, rank()), ReduceOp::mean));
        seen.add(all_reduce(index_tensor({rank(), -rank()}), ReduceOp::max));
        seen.add(all_reduce(arange(400'000), ReduceOp::sum).slice(0, 399'999));
        seen.add(broadcast(rank() == 1 ? tensor({1, 2, 3, 4}, Shape{2, 2}).t() : Tensor(), 1));
        seen.add_error_of([] { all_reduce(zeros({1 + rank() / 2})); });
        seen.add_error_of([] { all_gather(zeros({1}).requires_grad_(rank() == 1)); });
        seen.add_error_of([] { broadcast(zeros({1}), 3); });
      });
  check_numbers(outcome, {1, 1, 2, 2, 2, 2, 0, 1, 1, 0, 258, 1, 2, 0, 1'199'997, 1, 3, 2, 4}, 0);
  CHECK_THAT(outcome.texts[0], mentions("rank 2 has fp32 of shape [2]"));
  CHECK_THAT(outcome.texts[1], mentions("rank 1 requires a gradient"));
  CHECK_THAT(outcome.texts[2], mentions("no rank 3"));
}

struct Towers : Module<Towers> {
  Sequential& trunk = register_module<Sequential>("trunk");
  Tensor scale = register_parameter("scale", {}, Init::constant(2));

  Towers() {
    trunk.add<Linear>(30, 50);
    trunk.add<Tanh>();
    trunk.add<Linear>(50, 4);
  }

  Tensors forward(const MicroBatch& micro, double noise) {
    const Tensor ids = arange(micro.first_sample, micro.first_sample + micro.size);
    const Tensor x = sin(ids.unsqueeze(1) * arange(30) * 0.37).to(scale.dtype());
    record_metric("first", ids[0].to(DType::float32));
    return {trunk(dropout(x, noise)), trunk(flip(x, {1})), ids - micro.step * 10};
  }

  Tensor loss(const Tensors& all) const {
    return cross_entropy(matmul(all[0], all[1].t()) * scale.to(DType::float32), all[2]);
  }
};

Observed train_towers(const Layout& layout, Recipe recipe, double noise) {
  manual_seed(3);
  Towers model;
  recipe.global_batch = 10;
  Engine engine(model, SGD({.lr = 0.5}), recipe, layout);
  Observed seen;
  for (int step = 0; step < 2; ++step) {
    backward_over_global_batch(
        engine, [&](const MicroBatch& micro) { return model(micro, noise); },
        [&](const Tensors& all) { return model.loss(all); });
    const StepResult result = engine.step();
    seen.add(result.loss);
    seen.add(result.grad_norm);
  }
  seen.add(master_weights(model.scale));
  seen.add(engine.weights_hash());
  seen.add(std::to_string(engine.metrics().at("first")));
  return seen;
}

TEST_CASE("a loss over the global batch has the gradient of one large pass") {
  manual_seed(3);
  Towers model;
  SGD optimizer(model.parameters(), {.lr = 0.5});
  std::vector<double> expected;
  for (int64_t step = 0; step < 2; ++step) {
    const Tensor loss = model.loss(model(MicroBatch{step, 0, step * 10, 10}, 0.0));
    loss.backward();
    expected.push_back(loss.item());
    expected.push_back(clip_grad_norm_(model.parameters(), 1e9));
    optimizer.step();
    optimizer.zero_grad();
  }
  expected.push_back(model.scale.item());
  const Observed outcome = train_towers({}, {.micro_batch = 2}, 0);
  check_numbers(outcome, expected, 1e-5);
  CHECK(outcome.texts[1] == "14.000000");
  const Recipe half{.micro_batch = 2, .precision = DType::float16, .loss_scale = LossScale{256}};
  check_numbers(train_towers({}, half, 0), expected, 2e-2);
}

TEST_CASE("no layout changes a bit of a loss over the global batch") {
  const Recipe recipe =
      GENERATE(Recipe{.micro_batch = 5},  // a third rank is idle
               Recipe{.micro_batch = 1, .presum = 2, .precision = DType::bfloat16});
  const RankBody body = [&](const Layout& layout, Observed& seen) {
    seen = train_towers(layout, recipe, 0.1);
  };
  const Observed outcome = everywhere(body, {1, 3});
  check_same(
      run_in({.ranks = 2, .layout = {.stage = 3, .presum_ranks = 2, .static_graph = true}}, body),
      outcome);
}

TEST_CASE("features that cannot be joined are refused") {
  Linear model(2, 2);
  Engine engine(model, SGD(), {.global_batch = 2, .micro_batch = 1});
  const auto ragged = [](const MicroBatch& micro) { return Tensors{ones({1, 1 + micro.index})}; };
  CHECK_THROWS_WITH(
      backward_over_global_batch(engine, ragged, [](const Tensors& all) { return all[0].sum(); }),
      mentions("shape [1, 2] for micro-batch 1"));
}

}  // namespace
}  // namespace lockstep::testing::global_batch_test
