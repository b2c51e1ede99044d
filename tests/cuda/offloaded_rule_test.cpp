#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/devices.hpp"
#include "tests/zero/steps.hpp"

namespace lockstep::testing::offloaded_rule_test {
namespace {

// The last bits of exp and tanh differ between a CPU and a GPU.
class SquashedSgd : public UpdateRule {
 public:
  std::vector<std::string> state_names() const override { return {"mean"}; }
  void apply(const Update& update) const override {
    devices.push_back(update.weights.device());
    update.state[0].copy_(update.state[0] * 0.5 + tanh(update.gradient()));
    update.weights.copy_(update.weights - exp(update.state[0]) * update.lr);
  }

  mutable std::vector<Device> devices;
};

TEST_CASE("offload leaves a user's own update rule on the GPU") {
  on_cuda([] {
    const auto rule = std::make_shared<SquashedSgd>();
    const RankBody body = [&](const Layout& layout, Observed& seen) {
      Bag model;
      const Tensor w = model.add("w", {0.1, 0.2, 0.3, 0.4, 0.5});
      Engine engine(model, Optimizer(rule, 0.3), micro_batches(2), layout);
      for (int step = 0; step < 3; ++step) step_along(engine, w, {0.3, -0.7, 1.1, 0.05, 2});
      seen.add(w);
    };
    check_same(run_in({.layout = {.stage = 1, .offload_optimizer = Offload::cpu}}, body),
               run_in({}, body));
    CHECK(rule->devices == std::vector(6, Device::cuda));
  });
}

}  // namespace
}  // namespace lockstep::testing::offloaded_rule_test
