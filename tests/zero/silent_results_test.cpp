#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/running_average.hpp"
#include "lockstep/dist/job.hpp"
#include "lockstep/nn/functional_call.hpp"
#include "lockstep/nn/modules/batch_norm.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/nn/state_dict.hpp"
#include "lockstep/runtime/memory.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::silent_results_test {
namespace {

TEST_CASE("an edit of a 16-bit weight is made in its master copy") {
  const Tensor start = random_tensor({3, 1100}, 1);
  const std::vector<float> values = start.to_vector();
  const auto edit = [](const Tensor& w) {
    const NoGrad no_grad;
    w.add_(0.05).sub_(0.05).mul_(0.9999).add_(w, -1e-4);
    w.t()[7].fill_(1);
    w[1].clamp_(-0.501, 0.501);
    w[2].slice(0, 1000).copy_(full({100}, 1.001));
    w[0].masked_fill_(arange(1100) < 3, 5.001);
  };
  const Observed outcome = everywhere(
      [&](const Layout& layout, Observed& seen) {
        Bag model;
        const Tensor w = model.add("w", values, Shape{3, 1100});
        Engine engine(model, SGD(), {.precision = DType::bfloat16}, layout);
        edit(w);
        seen.add(master_weights(w));
        seen.add(w);
      },
      {1, 3}, false);
  edit(start);
  Observed expected;
  expected.add(start);
  expected.add(start.to(DType::bfloat16));
  check_same(outcome, expected);
}

struct Watcher : Module<Watcher> {
  Tensor w = register_parameter("w", {1}, Init::constant(1));
  Tensor seen = register_buffer("seen", zeros({1}));
};

Observed watch(int ranks, bool by_hand) {
  return run_in({.ranks = ranks}, [&](const Layout& layout, Observed& seen) {
    Watcher model;
    Engine engine(model, SGD(), {.global_batch = 4, .micro_batch = 1}, layout);
    seen.add_error_of([&] {
      for (const MicroBatch micro : engine.micro_batches()) {
        model.w.sum().backward();
        const Tensor value = full({1}, static_cast<double>(micro.index));
        if (!by_hand) update_running_average(model.seen, value, 0.1);
        if (by_hand && micro.index == 1) model.seen.add_(value);
      }
      seen.add(model.seen);
    });
  });
}

TEST_CASE("a buffer that changes inside the loop is the same on all ranks, or an error") {
  check_numbers(watch(3, false), {0.561});
  check_numbers(watch(1, true), {1});
  std::string errors[2];
  CHECK_THROWS(run_ranks_as_threads({.ranks = 2}, [&] {
    Watcher model;
    Engine engine(model, SGD(), {.global_batch = 2, .micro_batch = 1});
    try {
      for (const MicroBatch micro : engine.micro_batches()) {
        if (micro.index == 1) model.seen.add_(1);
      }
    } catch (const Error& error) {
      errors[rank()] = error.what();
      throw;
    }
  }));
  CHECK_THAT(errors[0] + errors[1], mentions("'seen'") && mentions("update_running_average"));
}

TEST_CASE("statistics meant for a substituted buffer do not reach the module's own") {
  BatchNorm1d model(1);
  Engine engine(model, SGD());
  const auto loop = [&] {
    for (const MicroBatch micro : engine.micro_batches()) {
      functional_call(model, {{"running_mean", zeros({1})}}, ones({micro.size + 1, 1}));
    }
  };
  CHECK_THROWS_WITH(loop(), mentions("belong to no engine"));
  check_close(model.running_mean, {0.0F});
}

TEST_CASE("running out of memory names a growing graph, although no step was taken") {
  const auto report = [](int64_t rows) {
    return run_in({},
                  [&](const Layout&, Observed& seen) {
                    set_memory_limit(4 << 20, default_device());
                    seen.add_error_of([&] {
                      Linear layer(128, 128);
                      for (Tensor state = zeros({1});;)
                        state = state + tanh(layer(ones({rows, 128})));
                    });
                  })
        .texts[0];
  };
  CHECK_THAT(report(128), mentions("again and again") && mentions("detach()"));
  CHECK_THAT(report(3000), mentions("Tensors hold") && !mentions("detach()"));
}

}  // namespace
}  // namespace lockstep::testing::silent_results_test
