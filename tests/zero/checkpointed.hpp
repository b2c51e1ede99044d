// A small training run with every kind of state that a checkpoint holds.
#pragma once

#include <set>

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/dropout.hpp"
#include "lockstep/dist/job.hpp"
#include "lockstep/nn/modules/batch_norm.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/runtime/random.hpp"
#include "lockstep/zero/checkpoint.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/faults.hpp"
#include "tests/support/layouts.hpp"

namespace lockstep::testing {

struct Net : Module<Net> {
  explicit Net(int64_t width, uint64_t seed = 1) {
    manual_seed(seed);
    for (const auto& [name, layer] :
         {std::pair{"wide", &wide}, {"frozen", &frozen}, {"rare", &rare}}) {
      *layer = layer == &wide ? std::make_shared<Linear>(width, 5) : std::make_shared<Linear>(5, 5);
      register_block(name, *layer);
    }
    frozen->requires_grad_(false);
  }

  Tensor forward(const Tensor& x, bool uses_rare) {
    const Tensor y = (*frozen)(dropout(norm((*wide)(x)), 0.2));
    return uses_rare ? (*rare)(y) : y;
  }

  BatchNorm1d& norm = register_module<BatchNorm1d>("norm", 5);
  std::shared_ptr<Linear> wide;
  std::shared_ptr<Linear> frozen;
  std::shared_ptr<Linear> rare;  // first trained in step 3
};

struct Training {
  explicit Training(const Layout& layout = {}, int64_t width = 500,
                    DType precision = DType::float32, uint64_t seed = 1)
      : net(width, seed), engine(net, AdamW({.lr = 0.01}), recipe(precision), layout) {}

  static Recipe recipe(DType precision) {
    Recipe recipe{.global_batch = 9, .micro_batch = 3, .clip = 1, .precision = precision};
    // It overflows at first, and then both grows and shrinks.
    if (precision == DType::float16) recipe.loss_scale = {.initial = 1 << 18, .growth_interval = 2};
    return recipe;
  }

  void backward() {
    const Tensor target = randn({5});  // a draw outside the loop
    for (const MicroBatch micro : engine.micro_batches()) {
      const Tensor x = randn({micro.size, net.wide->weight.size(1)});
      const Tensor error = net(x, engine.steps_taken() % 3 == 2).to(DType::float32) - target;
      (error * error).mean().backward();
    }
  }

  void run_to(int64_t step, Observed* seen = nullptr) {
    while (engine.steps_taken() < step) {
      backward();
      const StepResult result = engine.step();
      engine.param_groups()[0].lr *= 0.9;
      if (seen == nullptr) continue;
      seen->add(result.loss);
      seen->add(result.grad_norm);
    }
  }

  Net net;
  Engine engine;
};

using Names = std::set<std::string>;

inline Names names_in(const std::filesystem::path& folder) {
  Names names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.insert(entry.path().filename());
  }
  return names;
}

}  // namespace lockstep::testing
