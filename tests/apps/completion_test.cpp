#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/process.hpp"

namespace lockstep::testing::completion_test {

TEST_CASE("bash completes commands, options, keys and their values") {
  const auto [line, expected] = GENERATE(table<std::string, std::string>({
      {"lockstep tr", "train"},
      {"lockstep train --res", "--resume"},
      {"lockstep plan run.yaml zero.stag", "zero.stage="},
      {"lockstep train precision=b", "bf16"},
      {"lockstep eval model --device cu", "cuda"},
      {"lockstep  eval model --device  cu", "cuda"},
      {"lockstep train zero.shard_g", "zero.shard_group=,zero.shard_g 2.yaml"},
      {"lockstep eval zero.stag", ""},
      {"lockstep train data.train=", ""},
  }));
  const ScratchDir folder;
  folder.write("zero.shard_g 2.yaml", "");
  Process shell(
      {"env", "-C", folder.path(), "bash", "-c",
       R"(source <("$0" completion); COMP_LINE=$1; COMP_POINT=${#1}; _lockstep; IFS=,; echo "${COMPREPLY[*]}")",
       binary_dir() / "bin/lockstep", line});
  CHECK(shell.wait() == 0);
  CHECK(shell.out() == expected + "\n");
}

}  // namespace lockstep::testing::completion_test
