// The arithmetic version, which decides the bits beside the recipe, and the CPU, which does not.
#include "kernels/simd/targets.hpp"
#include "tests/apps/layouts.hpp"
#include "tests/apps/resuming.hpp"
#include "tests/support/skip.hpp"

namespace lockstep::testing::environment_test {
namespace {

const std::string kScalar = "LOCKSTEP_INSTRUCTION_SET=scalar";

bool has_choice() { return kernels::vector_targets().size() > 1; }

Outcome run_in(const Workspace& space, const Command& command) {
  Process process(Command{"env", "-C", space.path()} + command);
  const int status = process.wait();
  return {status, process.out(), process.err()};
}

Command training(const Command& variables, const Command& arguments) {
  return Command{"env"} + variables +
         Command{binary_dir() / "bin/lockstep", "train", "base.yaml", "threads=1"} + arguments;
}

TEST_CASE("a resumed run names each part of its environment that has changed") {
  const Workspace space;
  train(space, "--out run --stop-after 1");
  CHECK_THAT(train(space, "--out run --resume --stop-after 2").err, !mentions("bits may differ"));

  auto run = nlohmann::json::parse(space.read("run/run.json"));
  for (const char* key : {"build", "instruction_set", "libraries"}) run[key] = "older";
  space.write("run/run.json", run.dump());
  CHECK_THAT(train(space, "--out run --resume").err,
             mentions("the build was older") && mentions("the instruction set was older") &&
                 mentions("the libraries were older") && !mentions("bits may differ"));
}

/// Makes a run look as if an older arithmetic had made it, with another loss in its last step.
void age_run(const Workspace& space, const std::string& run) {
  for (const std::string& file : {run + "/run.json", run + "/summary.json"}) {
    auto json = nlohmann::json::parse(space.read(file));
    REQUIRE(json.erase("arithmetic") == 1);
    json["build"] = "older";
    space.write(file, json.dump());
  }
  std::string metrics = space.read(run + "/metrics.jsonl");
  space.write(run + "/metrics.jsonl", metrics.insert(metrics.rfind("\"loss\":") + 7, "1"));
}

TEST_CASE("resume, compare and a replay name another arithmetic version") {
  const Workspace space;
  train(space, "--out new --stop-after 2");
  train(space, "--out old --stop-after 2");
  age_run(space, "old");
  CHECK_THAT(
      space.run("compare old new --no-plot").out,
      mentions("likely cause: arithmetic (build): 1 against") && mentions("also changed: build"));
  const Outcome replay = space.run("verify old --in-process");
  CHECK(replay.status == 1);
  CHECK_THAT(replay.out,
             mentions("differ at step 2, loss") && mentions("likely cause: arithmetic was 1"));
  CHECK_THAT(train(space, "--out old --resume --stop-after 3").err,
             mentions("the arithmetic version was 1 and is") && mentions("bits may differ"));
  CHECK_THAT(train(space, "--out old --resume").err, !mentions("arithmetic"));
}

TEST_CASE("a run that changes its instruction set keeps its bits, and records the change") {
  SKIP_UNLESS(has_choice(), "this CPU has one instruction set");
  const Workspace space;
  train(space, "--out whole");
  train(space, "--out run --stop-after 2");
  CHECK_THAT(
      run_in(space, training({kScalar}, {"--out", "run", "--resume", "--stop-after", "4"})).err,
      mentions("very slow"));
  CHECK_THAT(train(space, "--out run --resume").err, mentions("instruction set was scalar"));
  CHECK(results_of(space, "run") == results_of(space, "whole"));
  CHECK_THAT(space.run("compare whole run --no-plot").out, mentions("then scalar, then"));
}

TEST_CASE("verify replays a stretch of a run on another instruction set, and leaves it alone") {
  const Workspace space;
  train(space, "steps=7 checkpoint.every=2 checkpoint.keep=3 --out run");
  const std::string before = space.read("run/run.json") + space.read("run/metrics.jsonl");
  const Command variables = has_choice() ? Command{kScalar} : Command{};
  const Outcome last =
      run_in(space, variables + Command{binary_dir() / "bin/lockstep", "verify", "run"});
  CHECK(last.status == 0);
  CHECK_THAT(last.out, mentions("steps 7 to 7") && mentions("final weights, are identical"));
  CHECK_THAT(space.run("verify run --from 4 --steps 2 --ranks 2 --in-process zero.stage=3").out,
             mentions("steps 5 to 6") && mentions("rates are identical"));
  const auto first = space.run("verify run --from 0 --steps 1 --in-process");
  CHECK_THAT(first.out, mentions("from the start") && mentions("identical"));
  CHECK_THAT(first.err, !mentions("warning"));
  CHECK_THAT(space.run("verify run --from 2").err, mentions("one of 0, 4, 6"));
  CHECK_THAT(space.run("verify base.yaml --from 2").err, mentions("is no folder"));
  for (const std::string mode : {"", " --in-process"}) {
    CHECK_THAT(space.expect("verify run seed=99" + mode, 2).err,
               mentions("the run in run has") && mentions("seed") && mentions("A replay needs") &&
                   !mentions("--accept-changes"));
  }
  CHECK(space.read("run/run.json") + space.read("run/metrics.jsonl") == before);

  auto summary = nlohmann::json::parse(space.read("run/summary.json"));
  summary["weights_hash"] = "forged";
  space.write("run/summary.json", summary.dump());
  CHECK(space.run("verify run --in-process").status == 1);

  train(space, "steps=8 checkpoint.keep=1 --out run --resume --accept-changes");
  CHECK_THAT(space.run("verify run").err, mentions("changed its recipe after step 7"));
}

TEST_CASE("an instruction set that this CPU lacks is refused, with those that it has") {
  const Workspace space;
  const Outcome outcome =
      run_in(space, {"LOCKSTEP_INSTRUCTION_SET=MMX", binary_dir() / "bin/lockstep", "doctor"});
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, mentions("MMX") && mentions("Use one of"));
}

TEST_CASE("ranks with different instruction sets give the bits of one") {
  need_mpi();
  SKIP_UNLESS(has_choice(), "this CPU has one instruction set");
  const Workspace space;
  train(space, "--out alone");
  const Command out{"--out", "mixed"};
  const Outcome mixed = run_in(
      space, mpirun(1) + training({}, out) + Command{":", "-n", "1"} + training({kScalar}, out));
  REQUIRE(mixed.status == 0);
  CHECK_THAT(mixed.err, !mentions("warning"));
  CHECK(results_of(space, "mixed") == results_of(space, "alone"));
}

TEST_CASE("a full fine-tune notices that its base has changed") {
  const Workspace space;
  train(space, "model.type=llama --out first");
  REQUIRE(space.run("export first base").status == 0);
  space.write(
      "base.yaml",
      "steps: 4\nmodel: {from: base}\ndata: {train: text.txt}\nbatch: {global: 2, micro: 2}\n");
  train(space, "--out run --stop-after 1");

  SECTION("from the start") {}
  SECTION("once it has resumed, if its folder did not record the base") {
    auto run = nlohmann::json::parse(space.read("run/run.json"));
    run["recipe"].erase("starting model hash");
    space.write("run/run.json", run.dump());
    train(space, "--out run --resume --stop-after 2");
  }
  auto config = nlohmann::json::parse(space.read("base/config.json"));
  config["rms_norm_eps"] = 0.5;
  space.write("base/config.json", config.dump());
  CHECK_THAT(train(space, "--out run --resume", 2).err, mentions("starting model hash"));
  train(space, "--out run --resume --accept-changes");
}

}  // namespace
}  // namespace lockstep::testing::environment_test
