// Takes a step of GPT-2 with AdamW. It loads from the folder first if it can, or else saves after:
// directly if BACKGROUND is 1, and from a copy if it is 2.
#include "lockstep/zero/checkpoint.hpp"

#include <filesystem>

#include "bench/steps.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/nn/optimizers/adam.hpp"

using namespace lockstep;

namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// The tiny batch keeps the peak low, so that anything a checkpoint adds will show.
void take_step(Engine& engine, GPT2& model) {
  for (const MicroBatch micro : engine.micro_batches()) {
    const Tensor tokens = randint(0, model.vocab(), {micro.size, 8});
    model(tokens, tokens).backward();
  }
  engine.step();
}

}  // namespace

int main(int argc, char** argv) {
  const auto numbers = bench::read_numbers(argc - 1, argv, 3, "THREADS LAYERS BACKGROUND FOLDER");
  set_num_threads(static_cast<int>(numbers[0]));
  GPT2 model({.layers = numbers[1], .context = 256});
  Engine engine(model, AdamW());
  Checkpoints checkpoints(argv[argc - 1], engine, {.background = numbers[2] == 2});

  Clock::time_point start = Clock::now();
  const bool loaded = checkpoints.load().has_value();
  const double load_seconds = seconds_since(start);
  take_step(engine, model);
  const int64_t peak = peak_resident_bytes();
  if (loaded) {
    fmt::print("{{\"seconds\": {}, \"peak\": {}}}\n", load_seconds, peak);
    return 0;
  }
  // A virtual machine is slow to touch memory that has long been free, so both sides rehearse.
  checkpoints.save(0);
  checkpoints.wait();
  std::filesystem::remove_all(std::filesystem::path(argv[argc - 1]) / "step-00000000");
  start = Clock::now();
  checkpoints.save(engine.steps_taken());
  const double blocked = seconds_since(start);
  checkpoints.wait();
  fmt::print("{{\"seconds\": {}, \"blocked\": {}, \"peak_before\": {}, \"peak\": {}}}\n",
             seconds_since(start), blocked, peak, peak_resident_bytes());
}
