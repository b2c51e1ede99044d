#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "lockstep/apps/language_modeling.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "tests/dist/launching.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"
#include "tests/support/skip.hpp"

namespace lockstep::testing::train_test {
namespace {

using Json = nlohmann::json;

struct Run {
  Outcome outcome;
  std::vector<Json> metrics;  // without the speed
  Json summary;

  bool has_bits_of(const Run& other) const {
    return metrics == other.metrics && summary["weights_hash"] == other.summary["weights_hash"];
  }
};

Run read_run(const Workspace& space, const std::string& folder) {
  Run run{.summary = Json::parse(space.read(folder + "/summary.json"))};
  std::istringstream lines(space.read(folder + "/metrics.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    REQUIRE(run.metrics.emplace_back(Json::parse(line)).erase("tokens_per_s") == 1);
  }
  return run;
}

Run run_train(const Workspace& space, const std::string& arguments) {
  const Outcome outcome = space.run("train " + arguments);
  CAPTURE(arguments, outcome.err);
  REQUIRE(outcome.status == 0);
  Run run = read_run(space, outcome.out.substr(0, outcome.out.find(':')));
  run.outcome = outcome;
  return run;
}

TEST_CASE("a run learns, and its folder says how") {
  const Workspace space;
  const Run run = run_train(space, "base.yaml steps=30 eval.every=20 schedule.warmup=4");
  REQUIRE(run.metrics.size() == 30);
  for (int step = 1; step <= 30; ++step) {
    const Json& line = run.metrics[step - 1];
    CHECK(line["step"] == step);
    CHECK(line["grad_norm"] > 0);
    CHECK(line["lr"] == 0.01 * std::min(step / 4.0, 1.0));
    CHECK(line.contains("validation_loss") == (step == 20 || step == 30));
  }
  CHECK(run.metrics[0]["loss"].get<double>() == Approx(std::log(28)).margin(0.1));
  CHECK(run.summary["validation_loss"] < 2.9);  // character frequencies alone give 3.08
  CHECK(run.summary["validation_loss"] == run.metrics.back()["validation_loss"]);
  CHECK(run.summary["final_loss"] == run.metrics.back()["loss"]);
  CHECK(run.summary["steps"] == 30);
  CHECK(run.summary["peak_tensor_bytes"] > 0);
  CHECK(run.summary["peak_rss_bytes"] > run.summary["peak_tensor_bytes"]);
  CHECK_THAT(space.read("runs/base-1/config.yaml"), mentions("ff_width: 64"));
  CHECK_THAT(run.outcome.err, mentions("step 30/30") && !mentions("\r"));
}

TEST_CASE("the layout changes no bit, and the recipe does") {
  const Workspace space;
  const Run plain = run_train(space, "base.yaml threads=1");
  for (const std::string layout :
       {"threads=2", "threads=5 recompute=blocks", "recompute=h.*.mlp", "recompute=1",
        "zero.stage=3 zero.offload_params=disk zero.offload_optimizer=disk zero.offload_dir=."}) {
    CAPTURE(layout);
    CHECK(run_train(space, "base.yaml " + layout).has_bits_of(plain));
  }
  if (tests_processes()) {
    CHECK(run_train(space, "base.yaml --ranks 2 zero.stage=3").has_bits_of(plain));
  }
  const Run validated = run_train(space, "base.yaml eval.every=1");
  CHECK(validated.summary["weights_hash"] == plain.summary["weights_hash"]);

  for (const std::string change :
       {"seed=1", "data.shuffle=false", "optimizer=adam", "optimizer=sgd", "optimizer.clip=0",
        "optimizer.eps=1e-3", "optimizer.betas=[0.5,0.9]", "schedule=wsd", "model.dropout=0",
        "precision=bf16", "reduce_dtype=bf16"}) {
    CAPTURE(change);
    CHECK(run_train(space, "base.yaml " + change).summary["weights_hash"] !=
          plain.summary["weights_hash"]);
  }
}

TEST_CASE("another micro-batch size differs by rounding alone, with dropout on") {
  const Workspace space;
  const Run small = run_train(space, "base.yaml optimizer=sgd batch.micro=1");
  const Run large = run_train(space, "base.yaml optimizer=sgd batch.micro=6");
  for (size_t i = 0; i < small.metrics.size(); ++i) {
    for (const auto& entry : small.metrics[i].items()) {
      CHECK(large.metrics[i][entry.key()].get<double>() ==
            Approx(entry.value().get<double>()).epsilon(1e-5));
    }
  }
  CHECK_THAT(small.outcome.err, !mentions("no effect"));
}

TEST_CASE("config.yaml repeats the run from another folder") {
  const Workspace space;
  const Workspace elsewhere;
  elsewhere.write("text.txt", "some other text, which the repeated run must not read");
  const Run first = run_train(space, "base.yaml seed=5 schedule=wsd data.tokenizer=bytes --out a");
  const std::string resolved = space.read("a/config.yaml");
  elsewhere.write("copy.yaml", resolved);
  const Run second = run_train(elsewhere, "copy.yaml --out b");
  CHECK(second.has_bits_of(first));
  CHECK(second.summary["data_hash"] == first.summary["data_hash"]);
  CHECK(elsewhere.read("b/config.yaml") == resolved);
}

TEST_CASE("a run folder is never overwritten") {
  const Workspace space;
  CHECK(run_train(space, "base.yaml --stop-after 2").metrics.size() == 2);
  const std::string before = space.read("runs/base-1/metrics.jsonl");
  CHECK(space.run("train base.yaml --out runs/base-1").status == 2);
  CHECK_THAT(run_train(space, "base.yaml").outcome.out, mentions("runs/base-2"));
  CHECK(space.read("runs/base-1/metrics.jsonl") == before);
}

TEST_CASE("settings that do nothing are pointed out") {
  const Workspace space;
  CHECK_THAT(run_train(space, "base.yaml optimizer.momentum=0.9").outcome.err,
             mentions("optimizer.momentum has no effect"));
  SKIP_UNLESS(tests_processes(), kNoProcesses);
  CHECK_THAT(run_train(space, "base.yaml batch.micro=6 --ranks 2").outcome.err,
             mentions("only 1 of 2 ranks") && mentions("batch.micro"));
}

TEST_CASE("a run that diverges ends with status 3, and its metrics stay valid JSON") {
  const Workspace space;
  const Outcome outcome = space.run("train base.yaml steps=200 optimizer.lr=1e30 --out run");
  CAPTURE(outcome.err);
  CHECK(outcome.status == 3);
  const std::string metrics = space.read("run/metrics.jsonl");
  const Json last = Json::parse(metrics.substr(metrics.rfind('\n', metrics.size() - 2)));
  CHECK(last["grad_norm"].is_string());
  CHECK(last.contains("skipped"));
}

/// Its parameters get gradients of zero, so that only decay moves them.
struct Idle : Module<Idle> {
  Tensor matrix = register_parameter("matrix", {1, 1}, Init::constant(1));
  Tensor bias = register_parameter("bias", {1}, Init::constant(1));

  Tensor forward() { return (matrix * bias * 0.0).sum(); }
};

TEST_CASE("the trainer takes any model, and decay spares its biases") {
  const ScratchDir folder;
  Config config;
  config.set("steps", "2");
  config.set("optimizer", "{lr: 0.5, weight_decay: 1}");
  const auto model = std::make_shared<Idle>();
  const auto make_task = [&](Config&) {
    return Task{.model = model, .loss = [&](const MicroBatch&) { return (*model)(); }};
  };
  CHECK(run_training(config, make_task, {.out = folder.path()}).steps == 2);
  CHECK(model->matrix.item() == 0.25F);
  CHECK(model->bias.item() == 1);
}

TEST_CASE("ranks that hold different recipes or data refuse to start") {
  const Workspace space;
  space.write("other.txt", space.read("text.txt") + "the end");
  const auto train_with = [&](const std::string& on_rank_1) {
    run_ranks_as_threads({.ranks = 2}, [&] {
      const Config config(space.path() / "base.yaml", {rank() == 1 ? on_rank_1 : "seed=0"});
      run_training(config, language_modeling_task, {.out = space.path() / "run"});
    });
  };
  CHECK_THROWS_WITH(train_with("seed=7"), mentions("Rank 1 has\n  seed: 7"));
  CHECK_THROWS_WITH(train_with("data.train=" + (space.path() / "other.txt").string()),
                    mentions("data hash"));
  CHECK_FALSE(std::filesystem::exists(space.path() / "run"));
}

}  // namespace
}  // namespace lockstep::testing::train_test
