// The build, the instruction set and the libraries, which decide the bits beside the recipe.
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
                 mentions("the libraries were older"));
}

TEST_CASE("compare explains runs that differ only by their instruction set") {
  SKIP_UNLESS(has_choice(), "this CPU has one instruction set");
  const Workspace space;
  train(space, "--out best");
  REQUIRE(run_in(space, training({kScalar}, {"--out", "scalar"})).status == 0);
  const Outcome outcome = space.run("compare best scalar --no-plot");
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.out, mentions("likely cause: instruction_set (hardware)"));
}

TEST_CASE("a run remembers an instruction set that took only some of its steps") {
  SKIP_UNLESS(has_choice(), "this CPU has one instruction set");
  const Workspace space;
  train(space, "--out whole");
  train(space, "--out run --stop-after 2");
  run_in(space, training({kScalar}, {"--out", "run", "--resume", "--stop-after", "4"}));
  CHECK_THAT(train(space, "--out run --resume").err, mentions("instruction set was scalar"));
  CHECK_THAT(space.run("compare whole run --no-plot").out, mentions("then scalar, then"));
}

TEST_CASE("an instruction set that this CPU lacks is refused, with those that it has") {
  const Workspace space;
  const Outcome outcome =
      run_in(space, {"LOCKSTEP_INSTRUCTION_SET=MMX", binary_dir() / "bin/lockstep", "doctor"});
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, mentions("MMX") && mentions("Use one of"));
}

TEST_CASE("ranks with different instruction sets are refused, unless the user insists") {
  need_mpi();
  SKIP_UNLESS(has_choice(), "this CPU has one instruction set");
  const Workspace space;
  const auto mixed = [&](const std::string& variable) {
    return run_in(space, mpirun(1) + training({variable}, {}) + Command{":", "-n", "1"} +
                             training({variable, kScalar}, {}));
  };
  const Outcome refused = mixed("LOCKSTEP_MIXED_RANKS=0");
  CHECK(refused.status == 2);
  CHECK_THAT(refused.err, mentions("ranks 0 and 1 differ in their instruction set"));

  const Outcome insisted = mixed("LOCKSTEP_MIXED_RANKS=1");
  CHECK(insisted.status == 0);
  CHECK_THAT(insisted.err, mentions("warning: ranks 0 and 1 differ in their instruction set"));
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
