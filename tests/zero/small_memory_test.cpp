// Quantized weights, smaller optimizer state and long contexts, under any layout.
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/models/llama.hpp"
#include "lockstep/nn/fine_tuning.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/nn/optimizers/weight_average.hpp"
#include "lockstep/nn/quantize.hpp"
#include "lockstep/runtime/random.hpp"
#include "lockstep/zero/checkpoint.hpp"
#include "lockstep/zero/plan.hpp"
#include "lockstep/zero/state.hpp"
#include "models/layers/feed_forward.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::small_memory_test {
namespace {

struct Choices {
  Quantization base = Quantization::none;  // any other comes with LoRA
  StateType state = StateType::fp32;
  DType precision = DType::float32;
  int64_t piece = 0;
  int64_t context = 10;
  int64_t layers = 2;
};

struct Tuned {
  explicit Tuned(const Choices& choices, uint64_t seed = 1) : choices(choices) {
    manual_seed(seed);
    model = std::make_shared<Llama>(LlamaOptions{.layers = choices.layers,
                                                 .heads = 2,
                                                 .width = 44,
                                                 .ff_width = 150,
                                                 .context = choices.context,
                                                 .vocab = 30});
    if (choices.base != Quantization::none) apply_lora(*model, {.rank = 8, .dropout = 0.1});
    quantize(*model, choices.base);
    layers::compute_in_pieces(*model, choices.piece);
  }

  Workload workload() const {
    return {*model,
            AdamW({.lr = 0.01}),
            {.global_batch = 4,
             .micro_batch = 2,
             .precision = choices.precision,
             .optimizer_state = choices.state},
            [this](const MicroBatch& micro) {
              std::vector<int64_t> ids(micro.size * choices.context);
              for (int64_t i = 0; i < std::ssize(ids); ++i) ids[i] = (i * 7 + micro.index) % 30;
              const Tensor tokens = index_tensor(ids, {micro.size, choices.context});
              (*model)(tokens, tokens).backward();
            }};
  }

  Choices choices;
  std::shared_ptr<Llama> model;
};

double take_step(Engine& engine, const Workload& workload) {
  for (const MicroBatch micro : engine.micro_batches()) workload.train(micro);
  return engine.step().loss;
}

double last_loss(const Choices& choices, int steps) {
  const Tuned tuned(choices);
  const Workload workload = tuned.workload();
  Engine engine(workload.model, workload.optimizer, workload.recipe);
  for (int step = 1; step < steps; ++step) take_step(engine, workload);
  return take_step(engine, workload);
}

int64_t planned_bytes(const Choices& choices, const Layout& layout, Category category) {
  return plan_memory(Tuned(choices).workload(), layout).ranks[0].device[category];
}

TEST_CASE(
    "a run in little memory that changes its layout at each step has the bits of an unbroken one") {
  const int index = GENERATE(0, 1, 2, 3);
  CAPTURE(index);
  const Choices all[] = {{Quantization::nf4, StateType::int8, DType::bfloat16, 4},
                         {Quantization::int8, StateType::bf16},
                         {.state = StateType::int8},
                         {.state = StateType::bf16, .precision = DType::bfloat16, .piece = 3}};
  const auto train = [&](const Setting& setting, const ScratchDir& folder, int until) {
    return run_in(setting, [&](const Layout& layout, Observed& seen) {
      // Another seed, so that the quantized weights must come from the checkpoint too.
      const Tuned tuned(all[index], std::filesystem::is_empty(folder.path()) ? 1 : 2);
      const Workload workload = tuned.workload();
      Engine engine(workload.model, workload.optimizer, workload.recipe, layout);
      Checkpoints checkpoints(folder.path(), engine);
      checkpoints.load();
      while (engine.steps_taken() < until) seen.add(take_step(engine, workload));
      checkpoints.save(until);
      seen.add(engine.weights_hash());
      checkpoints.wait();
    });
  };
  constexpr int kSteps = 7;
  const ScratchDir folder;
  Observed broken;
  for (int step = 1; step <= kSteps; ++step) {
    Setting setting = draw_setting(3 * step + 5 * index, 2);
    setting.layout.offload_activations = static_cast<Offload>(step % 3);
    INFO(setting.describe());
    const Observed part = train(setting, folder, step);
    broken.numbers.push_back(part.numbers.at(0));
    broken.texts = part.texts;
  }
  check_same(broken, train({}, ScratchDir(), kSteps));
}

TEST_CASE("smaller state and pieces change the bits, but hardly the loss") {
  const double plain = last_loss({}, 6);
  CHECK(plain < last_loss({}, 1) / 2);
  for (const StateType state : {StateType::bf16, StateType::int8}) {
    const double loss = last_loss({.state = state}, 6);
    CHECK(loss != plain);
    CHECK(loss == Approx(plain).epsilon(0.03));
  }
  CHECK(last_loss({.piece = 3}, 6) == Approx(plain).epsilon(1e-3));
}

TEST_CASE("an engine's 16-bit products read the rounded values of a quantized weight") {
  const DType precision = GENERATE(DType::bfloat16, DType::float16);
  const Quantization base = GENERATE(Quantization::nf4, Quantization::int8);
  const Tuned tuned({.base = base, .precision = precision});
  const Tensor weight = tuned.model->parameters().at(2);
  REQUIRE(weight.dim() == 2);
  const Tensor expected = weight.to(precision);
  const Workload workload = tuned.workload();
  const Engine engine(workload.model, workload.optimizer, workload.recipe);
  CHECK(same_bits(weight, expected));
}

TEST_CASE("a plan counts what each of them saves") {
  const Layout recomputed{.recompute = {Recompute::kAllBlocks}};
  Layout offloaded = recomputed;
  offloaded.offload_activations = Offload::disk;
  const Choices deep{.context = 512, .layers = 12};
  constexpr int64_t kInputBytes = 2 * 512 * 44 * 4;
  const int64_t lean = planned_bytes(deep, offloaded, Category::activations);
  CHECK(planned_bytes(deep, recomputed, Category::activations) - lean >= 10 * kInputBytes);
  CHECK(planned_bytes({.piece = 64, .context = 512, .layers = 12}, offloaded,
                      Category::activations) < lean - 2 * kInputBytes);
  CHECK(planned_bytes({.state = StateType::int8, .context = 512}, {}, Category::optimizer) <
        0.3 * static_cast<double>(planned_bytes({.context = 512}, {}, Category::optimizer)));
}

TEST_CASE("the plan of a quantized model is the count of its run") {
  const Layout layout{.stage = 3,
                      .offload_params = GENERATE(Offload::none, Offload::disk),
                      .recompute = {Recompute::kAllBlocks},
                      .offload_activations = Offload::disk};
  const Observed seen = run_in({.layout = layout}, [](const Layout& chosen, Observed& out) {
    const Tuned tuned({Quantization::nf4, StateType::int8, DType::bfloat16, 4});
    const Workload workload = tuned.workload();
    out.add(static_cast<double>(plan_memory(workload, chosen).peak_tensor_bytes));
    Engine engine(workload.model, workload.optimizer, workload.recipe, chosen);
    for (int step = 0; step < 2; ++step) take_step(engine, workload);
    out.add(static_cast<double>(memory_stats().at_peak.total));
  });
  CHECK(seen.numbers[0] == seen.numbers[1]);
}

TEST_CASE("a budget offloads activations when recompute is not enough") {
  const Tuned tuned({.context = 16384, .layers = 16});
  const MemoryPlan recomputed =
      plan_memory(tuned.workload(), {.recompute = {Recompute::kAllBlocks}});
  const MemoryPlan fitted =
      fit_memory(tuned.workload(), {.bytes = recomputed.budget_bytes - (20 << 20)});
  CHECK(fitted.layout.offload_activations == Offload::disk);
}

TEST_CASE("int8 state can be read and put back, and an average of weights stays fp32") {
  const Tuned tuned({.state = StateType::int8});
  const Workload workload = tuned.workload();
  Engine engine(workload.model, with_weight_average(workload.optimizer, {}), workload.recipe);
  take_step(engine, workload);
  const Tensor weight = tuned.model->parameters().front();
  const ParamState state = optimizer_state(engine, weight);
  for (const auto& [name, values] : state.tensors) {
    CHECK(same_bits(values.to(DType::bfloat16).to(DType::float32), values) ==
          (name != kWeightAverageState));
  }
  take_step(engine, workload);
  set_optimizer_state(engine, weight, state);
  CHECK(same_bits(optimizer_state(engine, weight).tensors.at("exp_avg"),
                  state.tensors.at("exp_avg")));
}

TEST_CASE("a unit that starts with a quantized weight is gathered and published whole") {
  const RankBody train = [](const Layout& layout, Observed& seen) {
    manual_seed(1);
    Sequential model;
    model.add<Linear>(50, 50);
    apply_lora(model, {.rank = 24});
    quantize(model, Quantization::nf4);
    Engine engine(model, AdamW({.lr = 0.01}), {.global_batch = 2, .micro_batch = 1}, layout);
    for (int step = 0; step < 2; ++step) {
      for (const MicroBatch micro : engine.micro_batches())
        model(random_tensor({3, 50}, micro.index)).mean().backward();
      seen.add(engine.step().loss);
    }
    seen.add(engine.weights_hash());
  };
  everywhere(train, {2}, false);
}

TEST_CASE("an engine refuses to train a quantized weight") {
  const Tuned tuned({.base = Quantization::nf4});
  tuned.model->requires_grad_();
  CHECK_THROWS_WITH(Engine(*tuned.model, AdamW(), {}), mentions("is quantized"));
}

}  // namespace
}  // namespace lockstep::testing::small_memory_test
