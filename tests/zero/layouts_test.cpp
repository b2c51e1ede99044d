// The promise itself: one recipe, random layouts, one result.
#include <random>

#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/dist/job.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/runtime/memory.hpp"
#include "lockstep/runtime/random.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/layouts.hpp"

namespace lockstep::testing::layouts_test {
namespace {

constexpr GPT2Options kGpt{
    .layers = 2, .heads = 2, .width = 32, .context = 12, .vocab = 67, .dropout = 0.1};

Tensor gpt_loss(GPT2& model, const MicroBatch& micro) {
  const Tensor tokens = randint(0, kGpt.vocab, {micro.size, kGpt.context + 1});
  micro.set_weight(static_cast<double>(1 + micro.index % 3));
  return model(tokens.slice(1, 0, -1), tokens.slice(1, 1));
}

RankBody train_gpt(const Recipe& recipe, bool plain_sgd) {
  return [=](const Layout& layout, Observed& seen) {
    GPT2 model(kGpt);
    Engine engine(model, plain_sgd ? Optimizer(SGD({.lr = 0.1})) : AdamW({.lr = 1e-2}), recipe,
                  layout);
    for (int step = 0; step < 3; ++step) {
      for (MicroBatch micro : engine.micro_batches()) gpt_loss(model, micro).backward();
      const StepResult result = engine.step();
      seen.add(result.loss);
      seen.add(result.grad_norm);
    }
    seen.add(engine.evaluate(5, [&](const MicroBatch& micro) { return gpt_loss(model, micro); }));
    seen.add(engine.weights_hash());
  };
}

void check_layouts(const RankBody& body, int blocks, uint64_t first_seed, int count) {
  const Observed expected = run_in({}, body);
  for (uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    const Setting setting = draw_setting(seed, blocks);
    INFO(setting.describe());
    check_same(run_in(setting, body), expected);
  }
}

TEST_CASE("a GPT with dropout and clipping has one curve and one hash") {
  const Recipe recipe{.global_batch = 10, .micro_batch = 2, .clip = 0.5};
  check_layouts(train_gpt(recipe, false), kGpt.layers, 0, 20);
}

TEST_CASE("so it has under plain SGD, presums, and each precision") {
  check_layouts(train_gpt({.global_batch = 9, .micro_batch = 1}, true), kGpt.layers, 33, 7);
  check_layouts(
      train_gpt({.global_batch = 9, .micro_batch = 1, .presum = 2, .reduce_dtype = DType::bfloat16},
                true),
      kGpt.layers, 53, 7);
  for (DType precision : {DType::bfloat16, DType::float16}) {
    const Recipe recipe{.global_batch = 6, .micro_batch = 2, .clip = 1, .precision = precision};
    check_layouts(train_gpt(recipe, false), kGpt.layers, 62, 4);
    check_layouts(train_gpt(recipe, false), kGpt.layers, 75, 4);
  }
}

TEST_CASE("16-bit training follows fp32, and each recipe has its own hash") {
  const auto run = [](DType precision) {
    return run_in({}, train_gpt({.global_batch = 4, .precision = precision}, true));
  };
  const Observed exact = run(DType::float32);
  for (DType precision : {DType::bfloat16, DType::float16}) {
    const Observed rounded = run(precision);
    check_numbers(rounded, exact.numbers, precision == DType::bfloat16 ? 2e-2 : 3e-3);
    CHECK(rounded.texts != exact.texts);
  }
}

// Each micro-batch takes its own path through two models, and makes its own number of passes.
struct Maze : Module<Maze> {
  static constexpr int kRooms = 4;
  ModuleList<Linear>& rooms = register_module<ModuleList<Linear>>("rooms");

  Maze() {
    for (int i = 0; i < kRooms; ++i) rooms.emplace_back(40, 40);
  }
};

RankBody wander(int64_t presum) {
  return [=](const Layout& layout, Observed& seen) {
    Maze mazes[2];
    const Recipe recipe{.global_batch = 11, .micro_batch = 1, .presum = presum};
    Engine first(mazes[0], SGD({.lr = 0.1, .momentum = 0.5}), recipe, layout);
    Engine second(mazes[1], AdamW({.lr = 0.01}), recipe, layout);
    for (int step = 0; step < 2; ++step) {
      for (MicroBatch micro : first.micro_batches()) {
        std::mt19937 choices(micro.first_sample);
        micro.set_weight(choices() % 4);
        const Tensor x = randn({1, 40}).requires_grad_();
        Tensor y = x;
        for (auto length = choices() % 7; length > 0; --length) {
          Maze& maze = mazes[choices() % 2];
          y = tanh(maze.rooms[static_cast<int64_t>(choices() % Maze::kRooms)](y));
          if (choices() % 3 == 0) square(y).sum().backward({.retain_graph = true});
        }
        if (choices() % 3 == 0) y = grad(square(y).sum(), x, {.create_graph = true});
        if (choices() % 5 != 0) square(y).sum().backward();
      }
      for (Engine* engine : {&first, &second}) {
        const StepResult result = engine->step();
        seen.add(result.loss);
        seen.add(result.grad_norm);
        seen.add(engine->weights_hash());
      }
    }
  };
}

TEST_CASE("ranks may run different graphs over several engines") {
  check_layouts(wander(1), Maze::kRooms, 100, 40);
  check_layouts(wander(3), Maze::kRooms, 150, 10);
}

TEST_CASE("at stage 3 a rank's state falls as 1/W, and the model is never whole") {
  const auto bytes = [](int ranks) {
    return run_in(
               {ranks, 1, {.stage = 3}},
               [](const Layout& layout, Observed& seen) {
                 GPT2 model({.layers = 12, .heads = 2, .width = 64, .context = 16, .vocab = 67});
                 Engine engine(model, AdamW(), {.global_batch = 8, .micro_batch = 1}, layout);
                 const int64_t at_start = memory_stats().highest.total;
                 for (MicroBatch micro : engine.micro_batches()) gpt_loss(model, micro).backward();
                 const int64_t gradients = memory_stats().now[Category::gradients];
                 engine.step();
                 const int64_t state = memory_stats().now.total + gradients;
                 for (int64_t mine : {at_start, state}) {
                   double largest = 0;
                   for (const std::string& each : all_gather("comparing", std::to_string(mine))) {
                     largest = std::max(largest, std::stod(each));
                   }
                   seen.add(largest);
                 }
               })
        .numbers;
  };
  const std::vector<double> whole = bytes(1);
  for (int ranks : {2, 4, 8}) {
    const std::vector<double> shard = bytes(ranks);
    // The rest is the 256 bytes that even the smallest piece of a parameter takes.
    CHECK(shard[0] < 1.25 * whole[0] / ranks);
    CHECK(shard[1] < 1.25 * whole[1] / ranks);
  }
}

}  // namespace
}  // namespace lockstep::testing::layouts_test
