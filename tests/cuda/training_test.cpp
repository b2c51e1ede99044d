// The whole CUDA path: streams, transports, the engine and the command.
#include <dlfcn.h>

#include <cstdlib>
#include <numeric>

#include "dist/gpus.hpp"
#include "dist/world.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/linear_cross_entropy.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/runtime/random.hpp"
#include "runtime/device/backend.hpp"
#include "runtime/memory/array.hpp"
#include "tests/dist/launching.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/skip.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::training_test {
namespace {

constexpr int64_t kTime = 8;
constexpr int64_t kVocab = 19;
constexpr int64_t kMicroBatches = 3;

struct Trainer {
  GPT2 model;
  Engine engine;

  Trainer(DType precision, double dropout, const Layout& layout)
      : model({.layers = 2,
               .heads = 2,
               .width = 16,
               .ff_width = 72,
               .context = kTime,
               .vocab = kVocab,
               .dropout = dropout}),
        engine(model, AdamW({.lr = 0.01}), recipe(precision), layout) {}

  static Recipe recipe(DType precision) {
    Recipe recipe{
        .global_batch = kMicroBatches, .micro_batch = 1, .clip = 0.5, .precision = precision};
    if (precision == DType::float16) recipe.loss_scale = {.initial = 1024};
    return recipe;
  }

  void run(const MicroBatch& micro) {
    std::vector<int64_t> tokens(kTime + 1);
    for (int64_t i = 0; i <= kTime; ++i) tokens[i] = (micro.index + 3 * i) % kVocab;
    const Tensor text = index_tensor(tokens, Shape{1, kTime + 1});
    model(text.narrow(1, 0, kTime), text.narrow(1, 1, kTime)).backward();
  }
};

Observed train(DType precision, double dropout, const Setting& setting) {
  return run_in(setting, [&](const Layout& layout, Observed& observed) {
    manual_seed(7);
    Trainer trainer(precision, dropout, layout);
    for (int step = 0; step < 3; ++step) {
      for (const MicroBatch micro : trainer.engine.micro_batches()) trainer.run(micro);
      const StepResult result = trainer.engine.step();
      observed.add(result.loss);
      observed.add(result.grad_norm);
    }
    observed.add(trainer.engine.weights_hash());
  });
}

TEST_CASE("GPT-2 trains on cuda close to the CPU, with the same bits under every layout") {
  const auto [precision, dropout, tolerance] = GENERATE(table<DType, double, double>(
      {{DType::float32, 0.1, 1e-4}, {DType::bfloat16, 0, 3e-2}, {DType::float16, 0, 5e-3}}));
  INFO(to_string(precision));
  const Observed on_cpu = train(precision, dropout, {.layout = {.device = Device::cpu}});
  CHECK(on_cpu.numbers[4] < on_cpu.numbers[0]);
  const ScratchDir scratch;
  Observed first;
  on_cuda([&, precision = precision, dropout = dropout] {
    if (first.numbers.empty()) first = train(precision, dropout, {});
    const Offload cpu = Offload::cpu;
    const Offload disk = Offload::disk;
    for (const Setting& setting : std::vector<Setting>{
             {.ranks = 2, .layout = {.stage = 1, .offload_optimizer = cpu}},
             {.ranks = 3, .layout = {.stage = 3, .recompute = {.blocks = 1}}, .disturbance = 1},
             {.ranks = 1, .layout = {3, Offload::none, cpu, cpu}},
             {.ranks = 2,
             .layout = {3, disk, precision == DType::float16 ? disk : cpu, cpu, scratch.path()}}}) {
      INFO(setting.describe());
      check_same(train(precision, dropout, setting), first);
    }
  });
  for (size_t i = 0; i < first.numbers.size(); ++i) {
    CHECK(first.numbers[i] == Approx(on_cpu.numbers[i]).epsilon(tolerance));
  }
}

// The other weight comes first, so that this one does not start its unit.
TEST_CASE("the output layer without stored logits has the same bits under every layout") {
  constexpr int64_t kRows = 130;
  const RankBody body = [](const Layout& layout, Observed& observed) {
    Bag model;
    const Tensor scale = model.add("scale", {0.5, 1, 0.25});
    const Tensor weight =
        model.add("weight", random_tensor({kVocab * 8}, 2).to_vector(), Shape{kVocab, 8});
    Engine engine(model, AdamW({.lr = 0.01}), Trainer::recipe(DType::bfloat16), layout);
    std::vector<int64_t> targets(kRows);
    for (int64_t i = 0; i < kRows; ++i) targets[i] = i * 7 % kVocab;
    for (int step = 0; step < 2; ++step) {
      for (const MicroBatch micro : engine.micro_batches()) {
        const Tensor hidden = random_tensor({kRows, 8}, micro.index) * scale.sum();
        linear_cross_entropy(hidden, weight, index_tensor(targets, {kRows})).backward();
      }
      observed.add(engine.step().loss);
    }
    observed.add(engine.weights_hash());
  };
  on_cuda([&] {
    const Observed first = run_in({}, body);
    const Offload cpu = Offload::cpu;
    for (const Setting& setting : std::vector<Setting>{
             {.ranks = 3, .layout = {.stage = 3}}, {.ranks = 2, .layout = {3, cpu, cpu, cpu}}}) {
      INFO(setting.describe());
      check_same(run_in(setting, body), first);
    }
  });
}

int64_t host_waits() {
  void* module = dlopen(std::getenv("LOCKSTEP_CUDA_MODULE"), RTLD_NOW | RTLD_NOLOAD);
  return reinterpret_cast<int64_t (*)()>(dlsym(module, "lockstep_emulated_host_waits"))();
}

TEST_CASE("a step waits for the device only to read its losses and its norm") {
  SKIP_UNLESS(cuda_is_emulated(), "only the emulation counts waits");
  const Offload offload = GENERATE(Offload::none, Offload::cpu);
  on_device(Device::cuda, [&] {
    Trainer trainer(DType::bfloat16, 0.1, {.stage = 3, .offload_params = offload});
    for (int step = 0; step < 2; ++step) {
      const int64_t before = host_waits();
      for (const MicroBatch micro : trainer.engine.micro_batches()) {
        trainer.run(micro);
        CHECK(host_waits() == before);
      }
      trainer.engine.step();
      CHECK(host_waits() <= before + kMicroBatches + 1);
    }
  });
}

// What a copy on one lane makes of an upload on another.
bool arrives(bool copy_waits, bool compute_waits) {
  Stream& compute = current_stream(Device::cuda);
  Stream& lane = current_stream(Device::cuda, Lane::copy);
  const int64_t values[] = {1, 2};
  const Array from = Array::empty({1}, DType::int64, Device::cuda);
  const Array to = Array::empty({1}, DType::int64, Device::cuda);
  for (const Array& array : {from, to}) array.upload(&values[0]);
  compute.synchronize();
  from.upload(&values[1]);
  if (copy_waits) lane.wait(compute.record());
  lane.copy(acquire(to).address, acquire(from).address, sizeof(int64_t));
  if (compute_waits) compute.wait(lane.record());
  int64_t result = 0;
  to.download(&result);
  lane.synchronize();
  return result == values[1];
}

TEST_CASE("the emulation shows a missing event") {
  SKIP_UNLESS(cuda_is_emulated(), "it tests the emulation");
  for (const int missing : {0, 1, 2}) {
    bool always = true;
    on_cuda([&] { always &= arrives(missing != 1, missing != 2); });
    CHECK(always == (missing == 0));
  }
}

TEST_CASE("an upload larger than the staging ring is whole, though its source changes at once") {
  on_device(Device::cuda, [] {
    std::vector<int64_t> values(5'000'001);
    std::iota(values.begin(), values.end(), 0);
    std::vector<int64_t> source = values;
    const Array array = Array::empty({std::ssize(values)}, DType::int64, Device::cuda);
    array.upload(source.data());
    std::ranges::fill(source, 0);
    array.download(source.data());
    CHECK((source == values));
  });
}

TEST_CASE("a message that never comes is aborted at the timeout, and fails the job") {
  SKIP_UNLESS(cuda_is_emulated(), "NCCL refuses two ranks on one GPU");
  const auto body = [] {
    set_default_device(Device::cuda);
    const std::shared_ptr<dist::World> world = dist::World::current();
    const auto nccl = dist::connect_nccl({world, &world->transport()}, 0.1);
    if (rank() == 0) {
      nccl->start({}, {{1, acquire(Array::empty({4}, DType::float32, Device::cuda))}})->wait();
      current_stream(Device::cuda).synchronize();
    }
    nccl->all_gather("");
  };
  CHECK_THROWS_WITH(run_ranks_as_threads({.ranks = 2}, body), mentions("between GPUs"));
}

// Runs the command with so many emulated GPUs.
Outcome run_with(const Workspace& workspace, const char* gpus, const std::string& arguments) {
  enable_cuda();
  setenv("LOCKSTEP_EMULATION_GPUS", gpus, 1);
  Outcome outcome = workspace.run(arguments);
  unsetenv("LOCKSTEP_EMULATION_GPUS");
  return outcome;
}

std::string trained_hash(const char* gpus, const std::string& layout) {
  const Workspace workspace;
  const std::string command = "train base.yaml steps=2 precision=bf16 --out run ";
  const Outcome outcome = run_with(workspace, gpus, command + layout);
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  CHECK_THAT(outcome.err, mentions("device: cuda"));
  const std::string summary = workspace.read("run/summary.json");
  const size_t start = summary.find("weights_hash");
  return summary.substr(start, summary.find('\n', start) - start);
}

TEST_CASE("processes get the same bits on GPUs of their own and on a shared one") {
  SKIP_UNLESS(tests_processes(), kNoProcesses);
  SKIP_UNLESS(cuda_is_emulated(), "only the emulation can add GPUs");
  const std::string alone = trained_hash("1", "");
  on_cuda([&] { CHECK(trained_hash("2", "zero.stage=3 --ranks 2") == alone); });
  CHECK(trained_hash("2", "zero.stage=1 --ranks 2") == alone);
  CHECK(trained_hash("1", "zero.stage=3 --ranks 2") == alone);
}

TEST_CASE("the command says why it cannot use cuda, and doctor checks both back ends") {
  SKIP_UNLESS(cuda_is_emulated(), "only the emulation can hide its GPUs");
  const Workspace workspace;
  const Outcome refused = run_with(workspace, "0", "train base.yaml device=cuda");
  CHECK(refused.status == 2);
  CHECK_THAT(refused.err, mentions("cuda cannot be used: CUDA says"));
  const Outcome chosen = run_with(workspace, "0", "train base.yaml steps=1");
  CHECK(chosen.status == 0);
  CHECK_THAT(chosen.err, mentions("device: cpu, since CUDA says"));

  const Outcome doctor = run_with(workspace, "1", "doctor");
  INFO(doctor.out << doctor.err);
  CHECK(doctor.status == 0);
  CHECK_THAT(doctor.out.substr(doctor.out.find("an emulation")), mentions("training  ok"));
}

}  // namespace
}  // namespace lockstep::testing::training_test
