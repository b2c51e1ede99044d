#include <algorithm>
#include <csignal>
#include <thread>

#include "tests/apps/resuming.hpp"

namespace lockstep::testing::kill_test {
namespace {

std::string draw_layout(Dice& dice, int stage) {
  const std::vector<std::string> places = {"none", "cpu", "disk"};
  return "zero.stage=" + std::to_string(stage) +
         " zero.offload_optimizer=" + places[dice.below(3)] +
         " zero.offload_params=" + places[stage == 3 ? dice.below(3) : 0] +
         " recompute=" + std::to_string(dice.below(3)) +
         " threads=" + std::to_string(1 + dice.below(2)) +
         " checkpoint.every=" + std::to_string(1 + dice.below(3)) +
         " checkpoint.keep=" + std::to_string(1 + dice.below(2));
}

int64_t steps_logged(const Workspace& space) {
  return std::ranges::count(space.read("run/metrics.jsonl"), '\n');
}

// Until the run has taken so many steps, however slow the machine, or has failed.
void wait_for_steps(const Workspace& space, const Process& process, int64_t steps) {
  int64_t target = -1;
  REQUIRE(eventually([&] {
    if (target < 0 && has_started(process)) target = steps_logged(space) + steps;
    return (target >= 0 && steps_logged(space) >= target) ||
           process.err().find("lockstep: ") != std::string::npos;
  }));
}

TEST_CASE("a run that is killed 100 times, each under another layout, ends with the same bits") {
  const Workspace space;
  Dice dice(6);
  for (int kill = 0; kill < 100; ++kill) {
    // Several ranks take far longer to start.
    const std::string layout =
        draw_layout(dice, kill % 4) + ranks_option(kill % 5 == 3 ? 2 + kill % 2 : 1);
    Process process(endless_run(space, layout));
    // Most kills fall among steps and saves, and the others into starting and loading.
    if (kill > 2 && (kill % 5 == 3 || dice.below(4) > 0)) {
      wait_for_steps(space, process, dice.below(8));
    }
    std::this_thread::sleep_for(std::chrono::microseconds(dice.below(15'000)));
    process.signal(SIGKILL);
    const int status = process.wait();
    CAPTURE(kill, layout, process.err());
    REQUIRE_THAT(process.err(),
                 !mentions("damaged") && !mentions("lacks") && !mentions("lockstep: "));
    REQUIRE(status == 128 + SIGKILL);
  }
  const std::string rest =
      "steps=100000000 --stop-after " + std::to_string(steps_logged(space) + 3);
  CHECK_THAT(train(space, rest + " --out run --resume").err, mentions("resuming after step"));
  train(space, rest + " --out unbroken");
  CHECK(results_of(space, "run") == results_of(space, "unbroken"));
}

}  // namespace
}  // namespace lockstep::testing::kill_test
