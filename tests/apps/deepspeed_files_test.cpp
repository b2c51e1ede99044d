// Other projects' DeepSpeed configs, as they stand.
#include <map>

#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"

namespace lockstep::testing::deepspeed_files_test {
namespace {

TEST_CASE("a real config trains, unless it needs a feature that Lockstep lacks") {
  const std::map<std::string, std::string> lacking{
      {"hiyouga-llamafactory-z2-autotp", "tensor_parallel.autotp_size"},
      {"microsoft-examples-lamb", "sparse_attention"}};
  const Workspace space;
  // Enough steps for a loss scale to come down from 2^32.
  space.write("run.yaml",
              "steps: 24\nthreads: 1\ncheckpoint: none\ndata: {train: text.txt}\n"
              "model: {layers: 1, heads: 1, width: 8, context: 4}\n");
  int count = 0;
  for (const auto& file : std::filesystem::directory_iterator(outside_data("deepspeed"))) {
    if (file.path().extension() != ".json") continue;
    ++count;
    const std::string name = file.path().stem();
    const Outcome outcome =
        space.run_words({"train", "run.yaml", "deepspeed=" + file.path().string(), "--out", name});
    CAPTURE(name, outcome.err);
    if (lacking.contains(name)) {
      CHECK(outcome.status == 2);
      CHECK_THAT(outcome.err, mentions(lacking.at(name)) && mentions("does not support"));
      continue;
    }
    REQUIRE(outcome.status == 0);
    const std::string metrics = space.read(name + "/metrics.jsonl");
    CHECK_THAT(metrics.substr(metrics.rfind('{')), !mentions("skipped"));
  }
  CHECK(count >= 12);
}

}  // namespace
}  // namespace lockstep::testing::deepspeed_files_test
