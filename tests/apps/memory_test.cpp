// `lockstep plan` and `memory_budget`, against what real runs take.
#include <nlohmann/json.hpp>

#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"
#include "tests/support/skip.hpp"

namespace lockstep::testing::memory_test {
namespace {

constexpr double kMiB = 1 << 20;
const std::string kModel =
    "base.yaml steps=3 model.layers=4 model.heads=4 model.width=256 model.context=64 "
    "model.vocab=4000 batch.global=8 batch.micro=4 data.validation=0 ";

nlohmann::json plan_of(const Workspace& workspace, const std::string& arguments) {
  const Outcome outcome = workspace.run("plan " + arguments + " --json");
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  return nlohmann::json::parse(outcome.out);
}

nlohmann::json summary_of(const Workspace& workspace, const std::string& arguments,
                          const std::string& folder) {
  const Outcome outcome = workspace.run("train " + arguments + " --out " + folder);
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  return nlohmann::json::parse(workspace.read(folder + "/summary.json"));
}

TEST_CASE("a plan gives a run's tensor bytes exactly, and its resident size within 5%") {
  const Workspace workspace;
  int runs = 0;
  for (const char* layout : {"", "recompute=blocks zero.offload_optimizer=disk precision=bf16",
                             "zero.stage=3 zero.offload_params=cpu zero.offload_optimizer=cpu"}) {
    INFO(layout);
    const nlohmann::json plan = plan_of(workspace, kModel + layout);
    const nlohmann::json run =
        summary_of(workspace, kModel + layout, "run" + std::to_string(runs++));
    CHECK(plan["config"]["model"]["ff_width"] == 1024);
    CHECK(plan["peak_tensor_bytes"] == run["peak_tensor_bytes"]);
    if (is_sanitized()) continue;
    CHECK(plan["peak_rss_bytes"].get<double>() ==
          Approx(run["peak_rss_bytes"].get<double>()).epsilon(0.05));
  }
}

TEST_CASE("a budget is kept and changes no bit, down to the least that a refusal names") {
  SKIP_UNLESS(!is_sanitized(), "a sanitizer inflates the resident size");
  const Workspace workspace;
  const nlohmann::json free = summary_of(workspace, kModel, "free");
  const Outcome refusal = workspace.run("train " + kModel + "memory_budget=16MiB --out none");
  CHECK(refusal.status == 2);
  const std::string marker = "least that would do is ";
  REQUIRE_THAT(refusal.err, mentions(marker));
  const int least = std::stoi(refusal.err.substr(refusal.err.find(marker) + marker.size()));
  const int most = static_cast<int>(free["peak_rss_bytes"].get<double>() / kMiB);
  CHECK(least < most * 2 / 3);

  for (int budget : {least, (least + most) / 2, most - 1}) {
    const std::string size = std::to_string(budget) + "MiB";
    INFO(size);
    const nlohmann::json run = summary_of(workspace, kModel + "memory_budget=" + size, size);
    CHECK(run["peak_rss_bytes"].get<double>() <= budget * kMiB);
    CHECK(run["weights_hash"] == free["weights_hash"]);
  }
  CHECK_THAT(
      workspace
          .run("plan " + kModel + "recompute=none memory_budget=" + std::to_string(least) + "MiB")
          .err,
      mentions("A micro-batch of"));
}

TEST_CASE("a plan needs neither the memory nor the GPU") {
  const Workspace workspace;
  const Outcome outcome = workspace.run(
      "plan base.yaml model.layers=86 model.width=8192 model.heads=64 batch.global=1024 "
      "batch.micro=1 device=cuda precision=bf16 zero.stage=3 data.validation=0 --ranks 512");
  INFO(outcome.err);
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.out,
             mentions("512 ranks on cuda") && mentions("Other layouts") && mentions("dominate"));
}

}  // namespace
}  // namespace lockstep::testing::memory_test
