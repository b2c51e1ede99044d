#include <random>

#include "tests/apps/layouts.hpp"

namespace lockstep::testing::ranks_test {

TEST_CASE("the command gives one loss curve and one hash under drawn layouts of processes") {
  if (!tests_processes()) skip_all(kNoProcesses);
  const auto expected = trained_bits({}, {"threads=1"}, 1);
  CHECK(trained_bits({}, {"seed=6"}, 1).back() != expected.back());

  std::mt19937 random(4);
  const auto draw = [&](const Command& choices) { return choices[random() % choices.size()]; };
  for (const int ranks : {1, 2, 3, 4, 7}) {
    for (const std::string& stage : {draw({"0", "1", "2"}), std::string("3")}) {
      const Command layout{"zero.stage=" + stage, "recompute=" + draw({"none", "1", "blocks"}),
                           "threads=" + draw({"auto", "1", "2", "3"}), "--ranks",
                           std::to_string(ranks)};
      CAPTURE(layout);
      CHECK(trained_bits({}, layout, ranks) == expected);
    }
  }
  SKIP_UNLESS(dist::built_with_mpi(), "its last check needs MPI");
  CHECK(trained_bits(mpirun(3), {"zero.stage=3"}, 3) == expected);
}

}  // namespace lockstep::testing::ranks_test
