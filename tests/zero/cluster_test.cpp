// What makes the step fit for many ranks: few messages, few exchanges, teams and shard groups.
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/models/llama.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/runtime/random.hpp"
#include "lockstep/zero/plan.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/paths.hpp"
#include "tests/zero/counting.hpp"

namespace lockstep::testing::cluster_test {
namespace {

constexpr LlamaOptions kDeep{
    .layers = 12, .heads = 4, .width = 96, .ff_width = 128, .context = 4, .vocab = 128};
constexpr LlamaOptions kShallow{
    .layers = 2, .heads = 2, .width = 64, .ff_width = 96, .context = 4, .vocab = 300};

Tensor loss_of(Llama& model, const MicroBatch& micro) {
  const Tensor tokens = randint(0, model.vocab(), {micro.size, 4});
  return model(tokens, tokens);
}

void take_step(Engine& engine, Llama& model) {
  for (const MicroBatch micro : engine.micro_batches()) {
    // Some micro-batches count for nothing, and not the same ones in each step.
    micro.set_weight(static_cast<double>(micro.first_sample * 7 % 5));
    loss_of(model, micro).backward();
  }
  engine.step();
}

struct Trained {
  std::string hash;
  std::vector<Counts> last_step;
};

Trained train(const LlamaOptions& shape, const Recipe& recipe, const Layout& layout, int ranks,
              int hosts = 1, int steps = 3) {
  Trained trained{"", std::vector<Counts>(ranks)};
  run_counted(ranks, hosts, [&](Counts& counts) {
    manual_seed(3);
    Llama model(shape);
    Engine engine(model, AdamW({.lr = 1e-2}), recipe, layout);
    for (int step = 0; step < steps; ++step) {
      counts = {};
      take_step(engine, model);
      trained.last_step[rank()] = counts;
      if (step == 1)
        engine.evaluate(3, [&](const MicroBatch& micro) { return loss_of(model, micro); });
    }
    const std::string hash = engine.weights_hash();
    if (rank() == 0) trained.hash = hash;
  });
  return trained;
}

TEST_CASE("a Llama of 12 layers on 8 ranks makes at most 780 sends a step, and few exchanges") {
  const Recipe recipe{.global_batch = 16, .micro_batch = 1};
  const Trained dynamic = train(kDeep, recipe, {.stage = 3}, 8);
  const Trained fixed = train(kDeep, recipe, {.stage = 3, .static_graph = true}, 8);
  CHECK(dynamic.hash == train(kDeep, recipe, {}, 1).hash);
  CHECK(fixed.hash == dynamic.hash);
  for (int rank = 0; rank < 8; ++rank) {
    CHECK(dynamic.last_step[rank].sends <= 780);
    CHECK(fixed.last_step[rank].sends <= 780);
  }
  CHECK(dynamic.last_step[0].exchanges > 2 * 2 * 12);
  const Trained longer =
      train(kDeep, {.global_batch = 32, .micro_batch = 1}, {.stage = 3, .static_graph = true}, 8);
  CHECK(longer.last_step[0].exchanges == fixed.last_step[0].exchanges + 2);  // one for each round
  CHECK(fixed.last_step[0].exchanges <= 2 + 4);
}

TEST_CASE("a rank without a micro-batch follows a static graph too") {
  const Recipe recipe{.global_batch = 2, .micro_batch = 1};
  CHECK(train(kShallow, recipe, {.stage = 3, .static_graph = true}, 3).hash ==
        train(kShallow, recipe, {}, 1).hash);
}

TEST_CASE("a graph that departs from static_graph is an error by that name") {
  const auto body = [](Counts&) {
    Bag model;
    const Tensor a = model.add("a", {1, 2});
    const Tensor b = model.add("b", {3, 4});
    Engine engine(model, SGD(), {.global_batch = 2, .micro_batch = 1},
                  {.stage = 3, .static_graph = true});
    for (int step = 0; step < 4; ++step) {
      for (const MicroBatch micro : engine.micro_batches()) {
        (step == 3 && micro.first_sample % 2 == 1 ? a * b : a * a).sum().backward();
      }
      engine.step();
    }
  };
  CHECK_THROWS_WITH(run_counted(2, 1, body), mentions("static_graph") && mentions("rank 1"));
}

TEST_CASE("teams and shard groups give the bits of one rank") {
  using enum DType;
  for (const Recipe& recipe : {Recipe{.global_batch = 8, .micro_batch = 1, .presum = 2},
                               Recipe{.global_batch = 12,
                               .micro_batch = 1,
                               .presum = 4,
                               .precision = bfloat16,
                               .reduce_dtype = bfloat16},
                               Recipe{.global_batch = 18,
                               .micro_batch = 1,
                               .presum = 6,
                               .precision = float16,
                               .reduce_dtype = float16,
                               .loss_scale = LossScale{64}},
                               Recipe{.global_batch = 10, .micro_batch = 1, .presum = 4}}) {
    const std::string expected = train(kShallow, recipe, {}, 1).hash;
    for (const auto& [ranks, hosts] : {std::pair{4, 2}, {4, 1}, {6, 2}}) {
      if (is_sanitized() && (hosts == 1 || (ranks == 6) != (recipe.presum == 6)))
        continue;  // for time
      for (const Layout& layout :
           {Layout{.stage = 0}, Layout{.stage = 1, .presum_ranks = 2, .static_graph = true},
            Layout{.stage = 3, .shard_group = Layout::kHost, .static_graph = true},
            Layout{.stage = 3,
            .offload_params = Offload::cpu,
            .recompute = {1},
            .shard_group = 2,
            .presum_ranks = 4}}) {
        CAPTURE(recipe.presum, ranks, hosts, layout.stage, layout.shard_group);
        CHECK(train(kShallow, recipe, layout, ranks, hosts).hash == expected);
      }
    }
  }
}

TEST_CASE("shards that are large enough to travel alone change no bit") {
  const LlamaOptions wide{
      .layers = 1, .heads = 2, .width = 32, .ff_width = 32, .context = 4, .vocab = 40001};
  const Recipe recipe{.global_batch = 4, .micro_batch = 1, .presum = 2};
  const std::string expected = train(wide, recipe, {}, 1, 1, 2).hash;
  for (const int stage : {0, 1, 3})
    CHECK(train(wide, recipe, {.stage = stage}, 4, 2, 2).hash == expected);
  CHECK(train(wide, recipe, {.stage = 3, .shard_group = 2, .presum_ranks = 1}, 4, 2, 2).hash ==
        expected);
}

TEST_CASE("the planner's bytes within and between hosts are those that are sent") {
  std::vector<int64_t> between;
  for (const int64_t presum : {1, 2}) {
    for (const int shard_group : {0, Layout::kHost}) {
      const Recipe recipe{.global_batch = 8, .micro_batch = 1, .presum = presum};
      const Layout layout{.stage = 3, .shard_group = shard_group, .static_graph = true};
      Llama model(kShallow);
      Workload workload{model, AdamW(), recipe,
                        [&](const MicroBatch& micro) { loss_of(model, micro).backward(); }};
      workload.ranks = 4;
      workload.cluster.hosts = 2;
      const MemoryPlan plan = plan_memory(workload, layout);
      const Trained trained = train(kShallow, recipe, layout, 4, 2, 4);
      for (int rank = 0; rank < 4; ++rank) {
        CAPTURE(presum, shard_group, rank);
        const Communication& planned = plan.ranks[rank].communication;
        const Counts& sent = trained.last_step[rank];
        CHECK(planned.bytes_between_hosts == sent.bytes_to_other_hosts);
        CHECK(planned.bytes_within_host == sent.bytes - sent.bytes_to_other_hosts);
      }
      CHECK(plan.ranks[0].communication.exchanges == trained.last_step[0].exchanges);
      between.push_back(trained.last_step[0].bytes_to_other_hosts);
    }
  }
  CHECK(between[1] < between[0]);
  CHECK(between[3] < between[1]);
}

TEST_CASE("the planner advises a presum where the network would dominate") {
  Llama model({.layers = 4, .heads = 8, .width = 1024, .context = 4, .vocab = 1000});
  Workload workload{
      model, AdamW(), {.global_batch = 128, .micro_batch = 1}, [&](const MicroBatch& micro) {
        loss_of(model, micro).backward();
      }};
  workload.ranks = 64;
  const MemoryPlan plan = plan_memory(workload, {.stage = 1, .device = Device::cuda});
  CHECK(plan.cluster.hosts == 8);
  CHECK_THAT(plan.advice, mentions("batch.presum=8"));
  CHECK(plan.ranks[0].budget_bytes >
        plan.peak_tensor_bytes + (int64_t{3} << 30));  // NCCL's buffers
  workload.cluster.tflops = 1e-4;
  CHECK_THAT(plan_memory(workload, {.stage = 1, .device = Device::cuda}).advice,
             !mentions("presum"));
}

TEST_CASE("64 ranks give the bits of one") {
  const int ranks = is_sanitized() ? 16 : 64;
  const Recipe recipe{.global_batch = ranks * 3 / 2, .micro_batch = 1, .presum = 8};
  const std::string expected = train(kShallow, recipe, {}, 1, 1, 2).hash;
  CHECK(train(kShallow, recipe, {.stage = 3, .shard_group = Layout::kHost, .static_graph = true},
              ranks, ranks / 8, 2)
            .hash == expected);
  const Recipe plain{.global_batch = ranks + 6, .micro_batch = 1};
  CHECK(train(kShallow, plain, {.stage = 3}, ranks, 1, 1).hash ==
        train(kShallow, plain, {}, 1, 1, 1).hash);
}

}  // namespace
}  // namespace lockstep::testing::cluster_test
