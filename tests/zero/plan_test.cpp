#include "lockstep/zero/plan.hpp"

#include <unistd.h>

#include <random>

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/dist/job.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/nn/modules/activation.hpp"
#include "lockstep/nn/modules/batch_norm.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "lockstep/nn/optimizers/adafactor.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/nn/optimizers/lamb.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/nn/optimizers/weight_average.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/paths.hpp"
#include "zero/plan/rehearsal.hpp"
#include "zero/storage/traffic.hpp"

namespace lockstep::testing::plan_test {
namespace {

constexpr int kBlocks = 3;

struct Job {
  std::shared_ptr<ModuleBase> model;
  Workload workload;
};

Job gpt_job(const GPT2Options& shape, const Recipe& recipe) {
  const auto model = std::make_shared<GPT2>(shape);
  const auto loss = [model, shape](const MicroBatch& micro) {
    const Tensor tokens = randint(0, shape.vocab, {micro.size, shape.context});
    return (*model)(tokens, tokens);
  };
  return {model,
          {*model, AdamW(), recipe, [loss](const auto& micro) { loss(micro).backward(); }, loss}};
}

Job random_job(uint32_t seed, int ranks) {
  std::mt19937 choices(seed);
  const auto from = [&](int64_t low, int64_t count) {
    return low + static_cast<int64_t>(choices() % count);
  };
  const int64_t micro_batch = from(2, 3);
  const Recipe recipe{.global_batch = micro_batch * from(1, 5 * ranks),
                      .micro_batch = micro_batch,
                      .presum = seed % 7 == 0 ? 2 : 1,
                      .precision = seed % 3 == 0 ? DType::bfloat16 : DType::float32,
                      .reduce_dtype = seed % 4 == 0 ? DType::bfloat16 : DType::float32};
  if (seed % 2 == 0) {
    Job job = gpt_job({kBlocks, 2, 2 * from(4, 24), 0, from(4, 30), from(10, 300), 0.1}, recipe);
    job.workload.ranks = ranks;
    return job;
  }
  const auto model = std::make_shared<Sequential>();
  const int64_t inputs = from(1, 90);
  for (int64_t block = 0, width = inputs; block < kBlocks; ++block) {
    auto& layers = model->add<Sequential>();
    const int64_t next = from(1, 150);
    layers.add<Linear>(std::exchange(width, next), next).requires_grad_(choices() % 4 != 0);
    layers.add<BatchNorm1d>(next);
    layers.add<Tanh>();
  }
  const auto two_losses = [model, inputs](const MicroBatch& micro) {
    const Tensor y = (*model)(randn({micro.size, inputs}));
    y.mean().backward({.retain_graph = true});
    square(y).mean().backward();
  };
  const Optimizer optimizers[] = {SGD({.momentum = 0.9}), with_weight_average(Adafactor()), Lamb()};
  return {model, {*model, optimizers[choices() % 3], recipe, two_losses, {}, ranks}};
}

double largest_of_ranks(int64_t mine) {
  double largest = 0;
  for (const std::string& each : all_gather("comparing", std::to_string(mine))) {
    largest = std::max(largest, std::stod(each));
  }
  return largest;
}

void take_steps(Engine& engine, const Workload& workload, int steps) {
  for (int step = 0; step < steps; ++step) {
    for (MicroBatch micro : engine.micro_batches()) workload.train(micro);
    engine.step();
    if (workload.measure) engine.evaluate(7, workload.measure);
  }
}

TEST_CASE("over random models and layouts, planned tensor bytes equal the measured peak") {
  for (uint32_t seed = 0; seed < (is_sanitized() ? 12 : 60); ++seed) {
    Setting setting = draw_setting(seed, kBlocks);
    setting.disturbance = 0;
    INFO("seed " << seed << ", " << setting.describe());
    const MemoryPlan plan = plan_memory(random_job(seed, setting.ranks).workload, setting.layout);
    const Observed measured = run_in(setting, [&](const Layout& layout, Observed& seen) {
      const Job job = random_job(seed, setting.ranks);
      Engine engine(*job.model, job.workload.optimizer, job.workload.recipe, layout);
      take_steps(engine, job.workload, 4);
      seen.add(largest_of_ranks(memory_stats().at_peak.total));
    });
    CHECK(plan.peak_tensor_bytes == measured.numbers[0]);
  }
}

TEST_CASE("planned traffic equals what a step moves") {
  const GPT2Options shape{kBlocks, 2, 64, 0, 8, 60000};  // an embedding of several pieces
  const Layout layout{
      .stage = 3, .offload_optimizer = Offload::disk, .offload_params = Offload::cpu};
  const Recipe recipe{.global_batch = 10, .micro_batch = 1};
  Job planned = gpt_job(shape, recipe);
  planned.workload.ranks = 2;
  const MemoryPlan plan = plan_memory(planned.workload, layout);
  check_numbers(
      run_in({2, 1, layout},
             [&](const Layout& placed, Observed& seen) {
               Job job = gpt_job(shape, recipe);
               job.workload.measure = nullptr;
               Engine engine(*job.model, job.workload.optimizer, recipe, placed);
               take_steps(engine, job.workload, 1);
               const zero::Traffic before = zero::traffic();
               take_steps(engine, job.workload, 1);
               const zero::Traffic step = zero::traffic() - before;
               for (int64_t bytes : {step.to_ranks, step.with_host, step.with_disk}) {
                 seen.add(largest_of_ranks(rank() == 0 ? bytes : 0));
               }
             }),
      {1.0 * plan.rank_traffic_bytes, 1.0 * plan.host_traffic_bytes, 1.0 * plan.disk_traffic_bytes},
      0);
}

TEST_CASE("the advice names smaller types only where the weights themselves dominate") {
  MemoryUse use{.total = 100};
  use.by_category[static_cast<int>(Category::parameters)] = 25;
  CHECK_THAT(zero::advise(use, {}, 1), mentions("Model state") && !mentions("model.quantize"));
  use.by_category[static_cast<int>(Category::parameters)] = 80;
  CHECK_THAT(zero::advise(use, {}, 1), mentions("model.quantize"));
}

TEST_CASE("at full size, activations dominate until blocks are recomputed") {
  const Job job = gpt_job({.context = 1024, .vocab = 22, .dropout = 0.1}, {.global_batch = 32});
  const int64_t bytes_before = memory_stats().now.total;
  const MemoryPlan plain = plan_memory(job.workload);
  CHECK_THAT(plain.advice, mentions("Activations dominate") && mentions("No ZeRO stage"));

  const MemoryPlan recomputed = plan_memory(job.workload, {.recompute = {Recompute::kAllBlocks}});
  const int64_t block_input = int64_t{32} * 1024 * 768 * 4;
  const int64_t block_insides = plain.ranks[0].device[Category::activations] / 12;
  const int64_t activations = recomputed.ranks[0].device[Category::activations];
  CHECK(activations > 11 * block_input + block_insides);
  CHECK(activations < 12 * block_input + 3 * block_insides / 2);
  CHECK(memory_stats().now.total == bytes_before);
  CHECK_FALSE(job.model->named_modules().back().module->recomputes());
}

TEST_CASE("a graph that depends on values is refused by name") {
  Bag model;
  const Tensor w = model.add("w", {1});
  const auto branch = [w](const Tensor&) { return w.item() > 0 ? w * 2 : w * 3; };
  const Workload workload{model, SGD(), {}, [&](const auto&) { model(branch).backward(); }};
  CHECK_THROWS_WITH(plan_memory(workload), mentions("cannot plan") && mentions("module 'block'"));
  CHECK(w.item() == 1);
}

TEST_CASE("a budget refuses an impossible job by name") {
  Job job = gpt_job({1, 1, 4, 0, 2, 5}, {});
  job.workload.ranks = 0;
  CHECK_THROWS_WITH(fit_memory(job.workload, {.bytes = 1 << 30}), mentions("ranks, not 0"));
  job.workload.ranks = 2;
  CHECK_THROWS_WITH(
      fit_memory(job.workload, {.bytes = 1 << 30, .stage = false}, {.stage = 1 << 30}),
      mentions("no ZeRO stage"));
}

// Returns what `call` wrote to standard error.
std::string standard_error_of(const std::function<void()>& call) {
  const ScratchDir scratch;
  const auto path = scratch.path() / "stderr";
  std::FILE* file = std::fopen(path.c_str(), "w");
  const int original = dup(STDERR_FILENO);
  dup2(fileno(file), STDERR_FILENO);
  call();
  dup2(original, STDERR_FILENO);
  close(original);
  std::fclose(file);
  return read_whole_file(path);
}

TEST_CASE("a graph that grows from step to step is named, long before memory runs out") {
  const auto run = [](bool detaches) {
    return run_in({}, [=](const Layout&, Observed& seen) {
      Sequential model;
      model.add<Linear>(64, 64);
      model.add<Tanh>();
      Engine engine(model, SGD(), {}, {.stage = 3});
      set_memory_limit(64 << 20);
      Tensor state = zeros({2048, 64});
      seen.add_error_of([&] {
        for (int step = 0; step < 100; ++step) {
          for ([[maybe_unused]] MicroBatch micro : engine.micro_batches()) {
            const Tensor y = model(ones({2048, 64}));
            y.mean().backward({.retain_graph = true});
            state = state + (detaches ? y.detach() : y);
          }
          engine.step();
          if (step == 10 || step == 99) seen.add(static_cast<double>(memory_stats().now.total));
        }
      });
    });
  };
  Observed leaking;
  const std::string warning = standard_error_of([&] { leaking = run(false); });
  CHECK_THAT(warning, mentions("memory grows") && mentions("8 steps old: add ties it") &&
                          mentions("detach()"));
  CHECK_THAT(leaking.texts[0], mentions("out of memory") && mentions("MiB  activations") &&
                                   mentions("tanh in module '1'") && mentions("steps old: add") &&
                                   mentions("detach()"));
  Observed flat;
  CHECK(standard_error_of([&] { flat = run(true); }).empty());
  CHECK(flat.texts[0] == "no error");
  CHECK(flat.numbers[0] == flat.numbers[1]);
}

TEST_CASE("memory is flat over 10,000 steps") {
  const Setting setting{
      1, 1, {.stage = 3, .offload_params = Offload::disk, .offload_gradients = Offload::disk}};
  const Observed observed = run_in(setting, [](const Layout& layout, Observed& seen) {
    Job job = gpt_job({1, 1, 4, 0, 2, 5}, {});
    job.workload.measure = nullptr;
    Engine engine(*job.model, job.workload.optimizer, {}, layout);
    for (int steps : {100, is_sanitized() ? 400 : 9900}) {
      take_steps(engine, job.workload, steps);
      seen.add(static_cast<double>(memory_stats().held + memory_stats().at_peak.total));
      seen.add(static_cast<double>(resident_bytes()));
    }
  });
  CHECK(observed.numbers[2] == observed.numbers[0]);
  if (!is_sanitized()) CHECK(observed.numbers[3] < observed.numbers[1] + (256 << 10));
}

}  // namespace
}  // namespace lockstep::testing::plan_test
