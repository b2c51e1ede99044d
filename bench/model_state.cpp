// bench_model_state CONFIG: for a GPT-2, the bytes of parameters, gradients and AdamW
// state that the fullest rank's allocator counts at stage 3, for 1 to 8 ranks.
#include <algorithm>

#include "lockstep/apps/config.hpp"
#include "lockstep/dist/job.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/runtime/memory.hpp"
#include "lockstep/zero/engine.hpp"
#include "runtime/fail.hpp"

namespace {

using namespace lockstep;

// Model state does not depend on the batch, so one token is enough.
int64_t model_state_bytes(const GPT2Options& shape) {
  GPT2 model(shape);
  Engine engine(model, AdamW(), {}, {.stage = 3});
  const Tensor token = index_tensor({0}, Shape{1, 1});
  for ([[maybe_unused]] const MicroBatch micro : engine.micro_batches()) {
    model(token, token).backward();
  }
  const int64_t gradients = memory_stats().now[Category::gradients];
  engine.step();
  const MemoryUse now = memory_stats().now;
  return now[Category::parameters] + gradients + now[Category::optimizer];
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    fmt::print(stderr, "usage: bench_model_state CONFIG\n");
    return 2;
  }
  constexpr int64_t kShakespeareCharacters = 65;
  const Config config(argv[1]);
  const GPT2Options shape{.layers = config.integer("model.layers"),
                          .heads = config.integer("model.heads"),
                          .width = config.integer("model.width"),
                          .context = config.integer("model.context"),
                          .vocab = config.is_number("model.vocab") ? config.integer("model.vocab")
                                                                   : kShakespeareCharacters};
  for (int ranks = 1; ranks <= 8; ++ranks) {
    std::vector<int64_t> bytes(ranks);
    run_ranks_as_threads({.ranks = ranks}, [&] { bytes[rank()] = model_state_bytes(shape); });
    fmt::print("{} {}\n", ranks, std::ranges::max(bytes));
  }
}
