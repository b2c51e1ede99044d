// GPT-2 as an engine trains it.
#include "lockstep/models/gpt2.hpp"

#include <cmath>
#include <numeric>

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/runtime/random.hpp"
#include "lockstep/zero/engine.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/tensors.hpp"
#include "tests/zero/known_gpt2.hpp"

namespace lockstep::testing::gpt2_test {
namespace {

std::vector<float> from_pytorch(const std::string& name) {
  return fixture_row<float>("gpt2_training.txt", name);
}

struct History {
  std::vector<float> losses;
  std::vector<float> norms;
};

History train(GPT2& model, const Optimizer& optimizer, const Recipe& recipe, int steps) {
  Engine engine(model, optimizer, recipe);
  History history;
  for (int step = 0; step < steps; ++step) {
    for (MicroBatch micro : engine.micro_batches()) {
      const Samples samples = samples_of(step, micro.first_sample % kBatch, micro.size);
      micro.set_weight(samples.target_count);
      model(samples.tokens, samples.targets).backward();
    }
    const StepResult result = engine.step();
    history.losses.push_back(static_cast<float>(result.loss));
    history.norms.push_back(static_cast<float>(result.grad_norm));
  }
  return history;
}

void check_follows_pytorch(const History& history, const std::string& name) {
  check_close(tensor(history.losses), from_pytorch(name + "_losses"), {0, 1e-4});
  check_close(tensor(history.norms), from_pytorch(name + "_norms"), {1e-3, 0});
}

TEST_CASE("GPT-2 follows PyTorch for 20 steps") {
  const int64_t micro_batch = GENERATE(int64_t{kBatch}, int64_t{2});
  GPT2 model(kSmall);
  set_known_weights(model);
  Recipe recipe{.global_batch = kBatch, .micro_batch = micro_batch};

  SECTION("with AdamW and clipping") {
    AdamWOptions options{.lr = 1e-2, .betas = {0.9, 0.99}, .weight_decay = 0.1};
    AdamW optimizer(options);
    std::vector<Tensor> vectors = model.parameters();
    std::erase_if(vectors, [](const Tensor& parameter) { return parameter.dim() == 2; });
    options.weight_decay = 0;
    optimizer.add_param_group(vectors, options);
    recipe.clip = 0.5;
    check_follows_pytorch(train(model, optimizer, recipe, 20), "adamw");
  }
  SECTION("with plain SGD") {
    check_follows_pytorch(train(model, SGD({.lr = 0.05}), recipe, 20), "sgd");
  }
}

TEST_CASE("GPT-2's logits are PyTorch's, and evaluation has no dropout") {
  GPT2Options options = kSmall;
  options.dropout = 0.5;
  GPT2 model(options);
  set_known_weights(model);
  model.eval();
  const Tensor logits = model(samples_of(0, 0, 1).tokens.narrow(1, 0, 3));
  CHECK(logits.shape() == Shape{1, 3, model.vocab()});
  check_close(logits, from_pytorch("logits"), {1e-5, 1e-5});
}

std::vector<float> losses_with(double dropout, int64_t micro_batch, int64_t width = kSmall.width) {
  manual_seed(7);
  GPT2Options options = kSmall;
  options.dropout = dropout;
  options.width = width;
  GPT2 model(options);
  return train(model, SGD({.lr = 0.2}), {.global_batch = kBatch, .micro_batch = micro_batch}, 5)
      .losses;
}

TEST_CASE("with dropout, another micro-batch size differs by rounding alone") {
  const std::vector<float> whole = losses_with(0.2, kBatch);
  for (const int64_t micro_batch : {1, 3}) {
    check_close(tensor(losses_with(0.2, micro_batch)), whole, {0, 5e-6});
  }
  CHECK(std::abs(losses_with(0, kBatch).back() - whole.back()) > 1e-3);
}

TEST_CASE("GPT-2 trains to the same bits on any number of threads") {
  same_on_any_threads([] { return losses_with(0.1, kBatch, 192); });
}

TEST_CASE("GPT-2 starts with small weights, smaller still into the residual stream") {
  GPT2 model({.layers = 8, .heads = 2, .width = 64, .context = 64, .vocab = 64});
  CHECK(model.options().ff_width == 256);
  CHECK(model.parameters().size() == 8 * 12 + 4);
  for (const auto& [name, parameter] : model.named_parameters()) {
    double expected = name.find("c_proj") == std::string::npos ? 0.02 : 0.005;
    if (parameter.dim() == 1) expected = name.ends_with("weight") ? 1 : 0;
    INFO(name);
    CHECK(std::sqrt(square(parameter).mean().item()) == Approx(expected).epsilon(0.05));
  }
}

TEST_CASE("GPT-2 refuses bad sizes and inputs") {
  CHECK_THROWS_WITH(GPT2({.heads = 5}), mentions("5 heads do not divide its width of 768"));
  CHECK_THROWS_WITH(GPT2({.layers = 0}), mentions("layers is 0"));
  CHECK_THROWS_WITH(GPT2({.dropout = 1}), mentions("dropout is 1"));
  GPT2 model(kSmall);
  CHECK_THROWS_WITH(model(zeros({1, 14}, DType::int64)), mentions("context of 13"));
  CHECK_THROWS_WITH(model(zeros({4}, DType::int64)), mentions("[batch, time]"));
}

}  // namespace
}  // namespace lockstep::testing::gpt2_test
