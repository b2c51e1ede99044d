#include "lockstep/apps/verify.hpp"

#include "lockstep/apps/language_modeling.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/nn/containers.hpp"
#include "lockstep/nn/modules/dropout.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"
#include "tests/support/process.hpp"
#include "tests/support/skip.hpp"

namespace lockstep::testing::verify_test {
namespace {

/// `scale` multiplies the input. It is called with the steps that this process has taken.
Verification verify_loop(const std::function<double(int64_t)>& scale) {
  return verify([&](Trial& trial) {
    Sequential model;
    model.add<Linear>(3, 40);
    model.add<Dropout>(0.2);
    model.add<Linear>(40, 40);
    Engine engine(model, AdamW({.lr = 0.01}), {.global_batch = 8, .micro_batch = 2},
                  trial.layout());
    int64_t steps_here = 0;
    trial.run(engine, [&] {
      for (const MicroBatch micro : engine.micro_batches()) {
        const Tensor y = model(ones({2, 3}) * (scale(steps_here) + 0.1 * micro.index));
        (y * y).mean().backward();
      }
      ++steps_here;
      return engine.step();
    });
  });
}

TEST_CASE("a loop that keeps the promise passes") {
  const Verification verification = verify_loop([](int64_t) { return 1; });
  CHECK_THAT(verification.table(), mentions("all 11 trials are identical"));
  CHECK(verification.passed());
  CHECK(verification.trials[6].layout == "2 ranks, stage 3");
  CHECK(verification.trials[6].peak_tensor_bytes != verification.trials[3].peak_tensor_bytes);
}

TEST_CASE("a loop that breaks the promise fails in just the trials that show it") {
  const auto check = [](const Verification& verification, const std::string& culprit, int step) {
    INFO(verification.table());
    CHECK_FALSE(verification.passed());
    for (const TrialResult& trial : verification.trials) {
      const bool shows = trial.layout.find(culprit) != std::string::npos;
      CHECK((trial.difference ? trial.difference->step : 0) == (shows ? step : 0));
    }
  };
  check(verify_loop([](int64_t) { return 1 + rank(); }), "ranks", 1);
  check(verify_loop([](int64_t) { return num_threads(); }), "threads", 1);
  check(verify_loop([](int64_t steps_here) { return steps_here; }), "resumed", 4);
}

TEST_CASE("a trial that cannot run is no pass") {
  const Verification verification = verify_loop([](int64_t) {
    if (rank() == 2) throw Error("no third rank");
    return 1;
  });
  CHECK_FALSE(verification.passed());
  CHECK_THAT(verification.table(), mentions("failed: ") && mentions("no third rank"));
  CHECK_THROWS_WITH(verify([](Trial&) {}), mentions("must call Trial::run"));
}

TEST_CASE("a task whose loss reads the rank fails, with the tensor's name") {
  const Workspace space;
  const auto make_task = [](Config& config) {
    Task task = language_modeling_task(config);
    task.loss = [loss = task.loss](const MicroBatch& micro) {
      return loss(micro) * (1.0 + rank());
    };
    return task;
  };
  const Verification verification = verify(space.path() / "base.yaml", {}, make_task, {.steps = 2});
  CHECK_FALSE(verification.passed());
  CHECK_THAT(verification.table(), mentions("2 ranks, stage 0 differs at step 1, loss") &&
                                       mentions("first in wte.weight") && !mentions("failed"));
}

TEST_CASE("the command's status tells agreement, difference and bad input apart") {
  const Workspace space;
  const Outcome outcome = space.run("verify base.yaml");
  INFO(outcome.err);
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.out, mentions("all 12 trials are identical") && mentions("resumed"));
  CHECK_FALSE(std::filesystem::exists(space.path() / "runs"));

  const Outcome bad = space.run("verify base.yaml model.heads=5");
  CHECK(bad.status == 2);
  CHECK_THAT(bad.err, mentions("model.heads is 5"));

  SKIP_UNLESS(dist::built_with_mpi(), "its second half needs MPI");
  // This launcher gives the jobs of two ranks another seed, and fails the others.
  const auto launcher =
      space.write("launcher",
                  "#!/bin/sh\n[ $2 = 2 ] || exit 1\n"
                  "LOCKSTEP_COMMAND=\"$LOCKSTEP_COMMAND seed=9\" exec mpiexec \"$@\"\n");
  std::filesystem::permissions(launcher, std::filesystem::perms::owner_all);
  Process broken({"env", "LOCKSTEP_MPIEXEC=" + launcher.string(), binary_dir() / "bin/lockstep",
                  "verify", space.path() / "base.yaml", "--steps", "1"});
  CHECK(broken.wait() == 1);
  CHECK_THAT(broken.out(), mentions("2 ranks, stage 1 differs at step 1") && mentions("failed"));
}

}  // namespace
}  // namespace lockstep::testing::verify_test
