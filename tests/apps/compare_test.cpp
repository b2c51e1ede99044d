#include "lockstep/apps/compare.hpp"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "lockstep/apps/trainer.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/runtime/error.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"

namespace lockstep::testing::compare_test {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::string>;

class Runs : public Workspace {
 public:
  void train(const std::string& name, const std::string& arguments = "") const {
    const Outcome outcome = run("train base.yaml checkpoint=0 " + arguments + " --out " + name);
    INFO(outcome.err);
    REQUIRE(outcome.status == 0);
  }
  void replace(const std::string& file, const std::string& old, const std::string& text) const {
    std::string content = read(file);
    write(file, content.replace(content.find(old), old.size(), text));
  }
  Comparison compare(const std::string& first, const std::string& second,
                     const CompareOptions& options = {}) const {
    return Comparison({path() / first, path() / second}, options);
  }
  Verdict verdict(const std::string& first, const std::string& second) const {
    return compare(first, second).verdicts()[0];
  }
};

Names causes(const Verdict& verdict) {
  Names keys;
  for (const SettingChange& change : verdict.changes) {
    if (change.is_likely_cause) keys.push_back(change.key);
  }
  return keys;
}

TEST_CASE("compare's status says whether runs agree") {
  const Runs runs;
  runs.train("a", "log.gradient_hashes=true");
  runs.train("b", "log.gradient_hashes=true zero.stage=3 recompute=blocks threads=1");
  runs.train("c", "batch.micro=1");
  runs.train("d", "batch.micro=1 zero.stage=2");

  const Outcome same = runs.run("compare a b");
  CHECK(same.status == 0);
  CHECK_THAT(same.out, mentions("identical, bit for bit") && mentions("loss by step") &&
                           !mentions("\033") && !mentions("cause"));
  const Outcome other = runs.run("compare a b c d --no-plot");
  CHECK(other.status == 1);
  CHECK_THAT(other.out, mentions("a and c differ from step 1") &&
                            mentions("likely cause: batch.micro (recipe): 2 against 1") &&
                            mentions("c and d are identical") && !mentions("loss by step"));
  CHECK(runs.run("compare a c --tolerance 1e-4").status == 0);
  for (const char* bad : {"a", "a missing", "a a/checkpoints", "a text.txt", "a b --tolerance -1",
                          "a b --html missing/page.html"}) {
    CAPTURE(bad);
    CHECK(runs.run(std::string("compare ") + bad).status == 2);
  }
}

TEST_CASE("the likely cause fits the first difference, and is never the layout") {
  const Runs runs;
  runs.train("a");

  runs.train("seed", "seed=1 optimizer.lr=0.5 optimizer.eps=0.1 zero.stage=3");
  CHECK(runs.verdict("a", "seed").first_difference->quantity == "loss");
  CHECK(causes(runs.verdict("a", "seed")) == Names{"seed"});

  runs.train("rate", "optimizer.lr=0.02 optimizer.eps=0.1");
  const Verdict rate = runs.verdict("a", "rate");
  CHECK(rate.first_difference->quantity == "rate");
  CHECK(rate.first_loss_difference->step == 2);
  CHECK(causes(rate) == Names{"optimizer.lr"});
  CHECK(causes(runs.compare("a", "rate", {.tolerance = 1e-6}).verdicts()[0]) ==
        Names{"optimizer.lr"});

  runs.train("decay", "optimizer.weight_decay=0 steps=8");
  CHECK(runs.verdict("a", "decay").first_difference->step == 2);
  CHECK(causes(runs.verdict("a", "decay")) == Names{"optimizer.weight_decay"});

  runs.write("moved.txt", runs.read("text.txt"));
  runs.write("other.txt", "fox " + runs.read("text.txt"));
  runs.train("moved", "data.train=moved.txt");
  runs.train("data", "data.train=other.txt");
  CHECK(runs.compare("a", "moved").agree());
  CHECK(causes(runs.verdict("a", "data")) == Names{"data hash"});

  const Json summary = Json::parse(runs.read("moved/summary.json"));
  runs.replace("moved/summary.json", summary["weights_hash"], "0");
  CHECK(runs.verdict("a", "moved").first_difference->quantity == "weights");
  CHECK_THAT(runs.compare("a", "moved").report(), mentions("no recipe key, data, build"));
  REQUIRE(summary["build"].get<std::string>().size() == 16);
  runs.replace("moved/run.json", summary["build"], "older");
  CHECK(causes(runs.verdict("a", "moved")) == Names{"build"});
}

TEST_CASE("runs of unequal length, and runs still going, are compared where they overlap") {
  const Runs runs;
  runs.train("whole");
  runs.train("part", "--stop-after 4");
  CHECK(runs.compare("whole", "part").agree());
  CHECK(runs.verdict("part", "whole").shared_steps == 4);
  CHECK_THAT(runs.compare("part", "whole").report(), mentions("whole has steps 1 to 6"));

  std::filesystem::remove(runs.path() / "part/summary.json");
  const std::string metrics = runs.read("part/metrics.jsonl");
  runs.write("part/metrics.jsonl", metrics + R"({"step":5,"loss":3.1)");
  const Comparison going = runs.compare("whole", "part");
  CHECK(going.agree());
  CHECK_THAT(going.report(), mentions("has not ended"));
  CHECK_THAT(going.notes(), mentions("last line"));

  runs.write("part/metrics.jsonl", "{\n" + metrics);
  CHECK_THROWS_WITH(runs.compare("whole", "part"), mentions("metrics.jsonl:1:"));
  runs.write("part/metrics.jsonl", "");
  CHECK_THROWS_WITH(runs.compare("whole", "part"), mentions("has not finished a step"));
}

struct Three : Module<Three> {
  Tensor z = register_parameter("z", {2500}, Init::constant(0));
  Tensor y = register_parameter("y", {4}, Init::constant(0));
  Tensor x = register_parameter("x", {1}, Init::constant(0));

  Tensor forward(double slope) { return z.sum() * 0.5 + (y.sum() + x.sum()) * slope; }
};

TEST_CASE("gradient hashes name the first tensor that differs, under any layout") {
  const Runs runs;
  const auto train_three = [&](const std::string& name, int ranks, double later_slope) {
    Config config;
    config.set("steps", "4");
    config.set("optimizer.lr", "0");
    config.set("batch", "{global: 3, micro: 1}");
    config.set("log", "{gradient_hashes: true, gradient_norms: true}");
    if (ranks > 1) config.set("zero", "{stage: 3, offload_gradients: cpu}");
    const auto make_task = [&](Config&) {
      const auto model = std::make_shared<Three>();
      return Task{.model = model, .loss = [=](const MicroBatch& micro) {
                    return (*model)(micro.step < 2 ? 3.0 : later_slope);
                  }};
    };
    run_ranks_as_threads({.ranks = ranks},
                         [&] { run_training(config, make_task, {.out = runs.path() / name}); });
  };
  train_three("one", 1, 3);
  train_three("three", 3, 3);
  train_three("flipped", 2, -3);  // the loss and every norm stay as they were

  CHECK(runs.compare("one", "three").agree());
  for (const std::string name : {"one", "three"}) {
    const std::string metrics = runs.read(name + "/metrics.jsonl");
    CHECK(Json::parse(metrics.substr(0, metrics.find('\n')))["grad_norms"] ==
          Json{{"z", 25.0}, {"y", 6.0}, {"x", 3.0}});
  }
  const Verdict flipped = runs.verdict("one", "flipped");
  CHECK(flipped.first_difference->step == 3);
  CHECK(flipped.first_difference->quantity == "gradients");
  CHECK(flipped.tensors == Names{"y", "x"});
}

constexpr const char* kCurve = "step,loss\n1,4.5\n2,3.25\n3,2.5\n4,1.5\n";

TEST_CASE("other trainers' logs are read as people save them") {
  const Runs runs;
  runs.write("curve.csv", kCurve);
  for (const char* log : {
           "\xEF\xBB\xBFStep;Train Loss\r\n1;4,5\r\n2;3,25\r\n;\r\n3;2,5\r\n4;1,5",
           "Loss of my run, by "
           "step\n\niter\tval_loss\tloss\n0\t9\t4.5\n1\t\t3.25\n2\t\t2.5\n3\t\t1.5\n",
           "Wall time,Step,Value\n17.1,4,1.5\n17.0,3,2.5\n16.9,2,3.25\n16.8,1,4.5\n",
           "\"Step\",\"r - loss\",\"r - "
           "loss__MIN\"\n\"1\",\"4.5\",0\n2,3.25,0\n3,2.5,0\n4,1.5,0\n5,1",
           "note,step,loss\n\"a,\n\"\"b\"\"\",1,4.5\n,2,9\n,3,9\n,2,3.25\n,3,2.5\n,3,\n,4.0,15e-"
           "1\n",
           "Step,medieval-7 - loss_step,medieval-7 - loss_step__MAX,loss-sweep - "
           "lr\n1,4.5,0,0\n2,3.25\n3,2.5\n4,1.5\n",
           "current_steps,total_steps,loss\n4,4,1.5\n3,4,2.5\n2,4,3.25\n1,4,4.5\n",
           "[[1.7e9, 1, 4.5], [1.7e9, 2, 3.25], [1.7e9, 3, 2.5], [1.7e9, 4, 1.5]]",
           "loss\n4.5\n3.25\n2.5\n1.5\n",
           "step  loss\n 1  4.5\n 2  3.25\n 3  2.5\n 4  1.5\n",
           R"({"step":1,"train":{"loss":4.5},"grad_norm":NaN}
              {"step":2,"train":{"loss":3.25}}
              {"step":2,"eval_loss":7}

              {"step":3,"train":{"loss":"2.5"}}
              {"step":4,"train":{"loss":1.5}}
              {"step":5,"tra)",
           R"({"steps": [1, 2, 3, 4], "loss": [4.5, 3.25, 2.5, 1.5]})",
       }) {
    CAPTURE(log);
    runs.write("log", log);
    const Verdict verdict = runs.verdict("curve.csv", "log");
    CHECK(verdict.shared_steps == 4);
    CHECK_FALSE(verdict.first_difference);
  }
}

TEST_CASE("a trainer_state.json holds means, and a tolerance bounds the gap") {
  const Runs runs;
  runs.write("curve.csv", kCurve);
  runs.write("checkpoint-4/trainer_state.json", R"({"global_step": 4, "log_history": [
      {"step": 2, "loss": 3.875}, {"step": 2, "eval_loss": 5},
      {"step": 4, "loss": 2.125}, {"step": 4, "train_loss": 3, "train_runtime": 1}]})");
  CHECK(runs.compare("curve.csv", "checkpoint-4", {.tolerance = 0.125}).agree());
  const Verdict verdict =
      runs.compare("checkpoint-4", "curve.csv", {.tolerance = 0.12}).verdicts()[0];
  CHECK(verdict.first_difference->step == 4);
  CHECK(verdict.largest_gap == 0.125);

  runs.write("nan.csv", "step,loss\n1,4.5\n2,nan\n");
  CHECK_FALSE(runs.compare("curve.csv", "nan.csv", {.tolerance = 1e9}).agree());
  CHECK(runs.compare("nan.csv", "nan.csv").agree());
  runs.write("blank.csv", "step,loss\n1,4.5\n1,\n2,\n3,\n");
  CHECK_THAT(runs.compare("curve.csv", "blank.csv").notes(), mentions("have no loss: 2"));
}

TEST_CASE("a log that is unclear, broken or too large is refused with the cause") {
  const Runs runs;
  runs.write("curve.csv", kCurve);
  const std::pair<std::string, const char*> cases[] = {
      {"", "is empty"},
      {"1,4.5\n2,3.25\n", "no header"},
      {"step,loss\n", "no step yet"},
      {"step,loss\n1,4,5\n", "log:2: this row has 3 cells"},
      {"step,loss\n1,4.5\n2,tensor(3.2)\n", "log:3: 'loss' is 'tensor(3.2)'"},
      {"step;loss\n1;4.5\n2;3,25\n", "decimal mark"},
      {"step;loss\n1.000;4,5\n", "thousands"},
      {"step,loss\n1,4.5\nmean,4.5\n", "whole number"},
      {"step,loss\n1,4.5\n1,4.6\n", "one row a step"},
      {"step,loss\n1,\"4.5\n2,3\n", "open quote"},
      {"step,loss,loss\n1,2,3\n", "two columns"},
      {"step,g_loss,d_loss\n1,2,3\n", "--column"},
      {"[[1, 4.5, 0.001]]", "must be an object"},
      {"step,loss\n70,1\n", "share no step"},
      {"{\"step\":1,\"loss\":1}\n{oops}\n{}\n", "log:2"},
      {R"({"log_history": [{"step": 1, "loss": null}, {"step": 2, "loss": 3}]})", "entry 1"},
      {std::string(100'000, '['), "nested"},
      {std::string("\xFF\xFEs\0", 4), "UTF-16"}};
  for (const auto& [log, cause] : cases) {
    runs.write("log", log);
    CHECK_THROWS_AS(runs.compare("curve.csv", "log"), InputError);
    CHECK_THROWS_WITH(runs.compare("curve.csv", "log"), mentions(cause));
  }
  std::filesystem::resize_file(runs.path() / "log", int64_t{1} << 30);
  CHECK_THROWS_WITH(runs.compare("curve.csv", "log"), mentions("at most"));

  CHECK(runs.run("compare curve.csv curve.csv --html ./curve.csv").status == 2);
  CHECK(runs.read("curve.csv") == kCurve);

  runs.write("log", "step,g_loss,loss\n1,4.5,0\n");
  runs.write("other", "step,g_loss,loss\n1,4.5,1\n");
  CHECK(runs.compare("other", "log", {.loss_column = "g_loss"}).agree());
}

TEST_CASE("pictures keep a spike of one step, and names stay text") {
  const Runs runs;
  std::string flat = "step,loss\n";
  for (int step = 1; step <= 5000; ++step) flat += fmt::format("{},1\n", step);
  runs.write("flat", flat);
  runs.write("<b>&\033[2J", flat.replace(flat.find("\n2500,1"), 7, "\n2500,9"));
  const Comparison comparison = runs.compare("flat", "<b>&\033[2J");

  std::istringstream plot(comparison.plot(61));
  std::string top_row;
  for (int row = 0; row < 2; ++row) std::getline(plot, top_row);
  CHECK(top_row.find('b') == Approx(35).margin(1));
  CHECK_THAT(comparison.plot() + comparison.report(), !mentions("\033"));
  CHECK_THAT(comparison.plot(80, true), mentions("\xE2\xA3"));
  CHECK_THAT(comparison.svg(), mentions("&#60;b&#62;&#38;") && !mentions("<b>"));
}

}  // namespace
}  // namespace lockstep::testing::compare_test
