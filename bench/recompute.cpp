// Trains a 12-block GPT-2 on one batch, with or without recompute. Its twin is peer/recompute.py.
#include "lockstep/nn/recompute.hpp"

#include <string_view>

#include "bench/steps.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/nn/optimizers/adam.hpp"

using namespace lockstep;

int main(int argc, char** argv) {
  const bool recompute = argc > 1 && std::string_view(argv[argc - 1]) == "--recompute";
  const auto numbers = bench::read_numbers(argc - (recompute ? 1 : 0), argv, 5,
                                           "THREADS STEPS BATCH WIDTH CONTEXT [--recompute]");
  set_num_threads(static_cast<int>(numbers[0]));
  const int64_t batch = numbers[2];
  const int64_t width = numbers[3];
  const int64_t context = numbers[4];

  GPT2 model({.layers = 12, .heads = 4, .width = width, .context = context, .vocab = 65});
  if (recompute) apply_recompute(model, {.blocks = Recompute::kAllBlocks});
  AdamW optimizer(model.parameters(), {.lr = 1e-3});
  const Tensor tokens = randint(0, model.vocab(), {batch, context});
  const Tensor targets = randint(0, model.vocab(), {batch, context});
  bench::time_steps(numbers[1], [&] {
    const Tensor loss = model(tokens, targets);
    loss.backward();
    optimizer.step();
    optimizer.zero_grad();
    return loss.item();
  });
}
