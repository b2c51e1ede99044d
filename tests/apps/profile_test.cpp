#include <map>
#include <nlohmann/json.hpp>

#include "lockstep/autograd/op.hpp"
#include "lockstep/runtime/profiler.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"

namespace lockstep::testing::profile_test {
namespace {

TEST_CASE("--profile gives a table and a trace, and changes no bit") {
  const Workspace workspace;
  const Outcome profiled = workspace.run("train base.yaml recompute=blocks --profile --out a");
  REQUIRE(profiled.status == 0);
  CHECK_THAT(profiled.err, mentions("steps 4 to 6") && mentions("GFLOP/s  linear, backward") &&
                               mentions("GB/s  layer_norm, forward") && mentions("update"));
  std::map<std::string, int> counts;
  for (const auto& event : nlohmann::json::parse(workspace.read("a/trace.json"))) {
    if (event["ph"] != "X") continue;
    CHECK(event["dur"] >= 0);
    ++counts[event["name"].get<std::string>() + " " + event["cat"].get<std::string>()];
  }
  CHECK(counts["gradient norm engine"] == 3);
  CHECK(counts["linear forward"] > 0);
  CHECK(counts["linear recompute"] == counts["linear forward"]);
  CHECK(counts["linear backward"] == counts["linear forward"]);

  REQUIRE(workspace.run("train base.yaml --out b").status == 0);
  const auto hash = [&](const std::string& run) {
    return nlohmann::json::parse(workspace.read(run + "/summary.json"))["weights_hash"];
  };
  CHECK(hash("a") == hash("b"));
}

TEST_CASE("a user's names stay text in a trace") {
  const Profiler profiler;
  { const Op op("a \"quoted\"\n\\name", {}); }
  CHECK(nlohmann::json::parse("[" + profiler.trace_events() + "]")[1]["name"] ==
        "a \"quoted\"\n\\name");
  CHECK_THROWS_WITH(Profiler(), mentions("already has"));
}

}  // namespace
}  // namespace lockstep::testing::profile_test
