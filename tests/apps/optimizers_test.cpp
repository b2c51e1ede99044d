// Each optimizer that a config can name.
#include <set>

#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"

namespace lockstep::testing::optimizers_test {
namespace {

TEST_CASE("each optimizer, and each of its keys, trains to weights of its own") {
  const Workspace space;
  space.write("run.yaml",
              "steps: 3\nthreads: 1\ncheckpoint: none\ndata: {train: text.txt}\n"
              "model: {layers: 1, heads: 1, width: 8, context: 4}\n");
  std::set<std::string> hashes;
  const auto train = [&](const std::string& type, const std::string& key) {
    const Outcome outcome = space.run_words({"train", "run.yaml", "optimizer=" + type, key, "--out",
                                             "run" + std::to_string(hashes.size())});
    CAPTURE(type, key, outcome.err);
    REQUIRE(outcome.status == 0);
    const bool is_new = hashes.insert(outcome.out.substr(outcome.out.rfind("hash"))).second;
    REQUIRE(is_new);
    return outcome.err;
  };
  for (const char* type : {"adamw", "rmsprop", "adagrad", "adafactor", "lamb", "lion"}) {
    train(type, "seed=0");
  }
  train("rmsprop", "optimizer.centered=true");
  train("rmsprop", "optimizer.momentum=0.5");
  train("lamb", "optimizer.bias_correction=false");
  train("lamb", "optimizer.trust_ratio=[1, 1]");
  train("lion", "optimizer.betas=[0.1, 0.2]");
  CHECK_THAT(train("rmsprop", "optimizer.alpha=0.5"), !mentions("no effect"));
  CHECK_THAT(train("sgd", "optimizer.alpha=0.5"), mentions("optimizer.alpha has no effect"));
}

}  // namespace
}  // namespace lockstep::testing::optimizers_test
