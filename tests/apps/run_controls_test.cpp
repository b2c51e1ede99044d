// Epochs, schedules, validation, the best step, mixtures, and the command without a file.
#include <fmt/core.h>

#include "tests/apps/resuming.hpp"

namespace lockstep::testing::run_controls_test {
namespace {

using Json = nlohmann::json;

struct Controls : Workspace {
  Controls() {
    std::string rows;
    for (int i = 0; i < 11; ++i)
      rows += fmt::format("{{\"prompt\": \"{}+1=\", \"completion\": \"{}\"}}\n", i, i + 1);
    write("rows.jsonl", rows);
    write("other.txt", "the quick dog jumps over the brown fox lazily\n");
    write(
        "rows.yaml",
        "epochs: 2\nthreads: 1\nmodel: {layers: 1, heads: 2, width: 16, context: 16}\n"
        "data: {train: rows.jsonl, pack: false, validation: 0.15}\nbatch: {global: 4, micro: 1}\n");
  }

  std::vector<Json> metrics(const std::string& run) const {
    std::vector<Json> lines;
    std::istringstream file(read(run + "/metrics.jsonl"));
    for (std::string line; std::getline(file, line);) lines.push_back(Json::parse(line));
    return lines;
  }
  double loss_of(const std::string& arguments) const {
    return Json::parse(expect("eval --json " + arguments).out)["loss"];
  }
};

TEST_CASE_METHOD(Controls,
                 "a Trainer's losses and rates are matched over epochs with a short last step") {
  const std::string fixtures = source_dir() / "tests/fixtures";
  write("trainer.yaml",
        fmt::format("epochs: 3\nmodel.from: {0}/pretrained/qwen2\nbatch: {{global: 4, micro: 2}}\n"
                    "data: {{train: {0}/trainer/rows.jsonl, shuffle: false, pack: false}}\n"
                    "optimizer: {{lr: 1e-2, weight_decay: 0.1, clip: 1}}\n"
                    "schedule: {{warmup_ratio: 0.2, convention: transformers}}\n",
                    fixtures));
  for (const std::string type : {"linear", "cosine", "wsd"}) {
    expect(fmt::format("train trainer.yaml schedule={0} schedule.decay_steps=4 --out {0}", type));
    const std::string log = fmt::format("{}/trainer/{}.json", fixtures, type);
    const Json theirs = Json::parse(read_whole_file(log))["log_history"];
    const std::vector<Json> ours = metrics(type);
    REQUIRE(ours.size() == theirs.size());
    for (size_t i = 0; i < ours.size(); ++i) {
      CHECK(ours[i]["loss"].get<double>() == Approx(theirs[i]["loss"].get<double>()).margin(1e-4));
      CHECK(ours[i]["lr"].get<double>() ==
            Approx(theirs[i]["learning_rate"].get<double>()).margin(1e-12));
    }
  }
  expect("train trainer.yaml schedule=linear schedule.convention=lockstep --out ahead");
  CHECK_THAT(
      expect("compare ahead --tolerance 1e-4 --no-plot " + fixtures + "/trainer/linear.json", 1)
          .err,
      mentions("schedule.convention=transformers"));
}

TEST_CASE_METHOD(Controls, "epochs validate first and after each, under any layout") {
  const Outcome outcome = expect("train rows.yaml --out a");
  CHECK_THAT(outcome.err,
             mentions("step 0  validation loss") && mentions("accuracy") && mentions(" read"));
  const std::vector<Json> lines = metrics("a");
  REQUIRE(lines.size() == 6);
  CHECK(lines[0].contains("initial_validation_accuracy"));
  for (size_t i = 0; i < lines.size(); ++i)
    CHECK(lines[i].contains("validation_accuracy") == (i % 3 == 2));
  CHECK(lines[2]["epoch"] == 1.0);
  for (const auto& [key, count] : {std::pair("targets", 18), std::pair("tokens_read", 45)})
    CHECK(lines[3][key].get<int>() + lines[4][key].get<int>() + lines[5][key].get<int>() == count);

  expect("train rows.yaml --out b --stop-after 4 zero.stage=3 data.cache=none" + ranks_option(2));
  expect("train --out b --resume recompute=blocks");
  CHECK(results_of(*this, "b") == results_of(*this, "a"));
  expect("train a/config.yaml --out c");
  CHECK(results_of(*this, "c") == results_of(*this, "a"));
  expect("train a/config.yaml batch.global=2 --out d");
  CHECK(metrics("d").size() == 10);
}

TEST_CASE_METHOD(Controls,
                 "of steps and epochs the later layer wins, and one layer cannot have both") {
  const auto steps = [&](const std::string& arguments) {
    return Json::parse(expect("plan --json " + arguments).out)["config"]["steps"];
  };
  CHECK(steps("rows.yaml steps=5") == 5);
  CHECK(steps("rows.yaml epochs=1.5") == 5);
  CHECK(steps("base.yaml epochs=1 batch.global=104") == 2);
  CHECK_THAT(expect("plan rows.yaml steps=5 epochs=1", 2).err, mentions("only one of the two"));
  CHECK_THAT(expect("plan rows.yaml schedule.warmup=1 schedule.warmup_ratio=0.1", 2).err,
             mentions("only one of the two"));
  CHECK_THAT(expect("train base.yaml steps=1 schedule=cosine --out one").err,
             mentions("has the rate 0"));
}

TEST_CASE_METHOD(Controls, "patience ends a run, and the best step is kept, across a resume too") {
  const std::string recipe =
      "steps=400 data.validation=other.txt optimizer.lr=3e-2 eval.every=4 eval.patience=3 "
      "checkpoint.best=true checkpoint.keep=1 ";
  CHECK_THAT(train(*this, recipe + "--out a").err, mentions("stopping early"));
  const Json summary = Json::parse(read("a/summary.json"));
  const int64_t best = summary["best_step"];
  CHECK(summary["steps"] == best + 12);
  for (const Json& line : metrics("a"))
    CHECK(line.value("validation_loss", 9.0) >= summary["best_validation_loss"]);
  CHECK(loss_of("a --data other.txt --step best") ==
        Approx(summary["best_validation_loss"].get<double>()));
  CHECK(loss_of(fmt::format("a --data other.txt --step {}", best)) < loss_of("a --data other.txt"));
  CHECK_THAT(expect("sample a --step 1", 2).err,
             mentions(fmt::format("those of {}, {}", best, best + 12)));

  train(*this, recipe + fmt::format("--out b --stop-after {}", best + 5));
  CHECK_THAT(train(*this, recipe + "--out b --resume eval.every=5", 2).err, mentions("eval.every"));
  for (int i = 0; i < 2; ++i)
    train(*this, recipe + "--out b --resume zero.stage=3" + ranks_option(2 - i));
  CHECK(results_of(*this, "b") == results_of(*this, "a"));
  expect("export b best --step best");
  CHECK(loss_of("best --data other.txt --context 8") == loss_of("a --data other.txt --step best"));
  expect(
      "train model.from=a model.step=best data.train=text.txt data.validation=other.txt steps=1 "
      "--out c");
  CHECK(metrics("c")[0]["initial_validation_loss"].get<double>() ==
        Approx(summary["best_validation_loss"].get<double>()));
  CHECK_THAT(train(*this, "data.validation=0 eval.patience=1", 2).err,
             mentions("nothing is validated"));
}

TEST_CASE_METHOD(Controls, "a mixture of rows and text validates each source, under any layout") {
  const std::string mixture =
      "train rows.yaml steps=4 batch.micro=2 "
      "data.train=[{\"path\":\"rows.jsonl\",\"weight\":3},text.txt] ";
  expect(mixture + "--out a");
  const Json last = metrics("a").back();
  CHECK(last["validation_loss"].get<double>() ==
        Approx(0.75 * last["validation_losses"]["rows.jsonl"].get<double>() +
               0.25 * last["validation_losses"]["text.txt"].get<double>()));
  expect("train a/config.yaml zero.stage=2 --out b" + ranks_option(2));
  CHECK(results_of(*this, "b") == results_of(*this, "a"));
  CHECK_THAT(expect("train a/config.yaml data.weights=[1,1] --out a --resume", 2).err,
             mentions("data.weights"));
  expect("plan a/config.yaml data.train=text.txt");
  CHECK_THAT(expect("plan rows.yaml data.weights=[1,2]", 2).err, mentions("one weight for each"));
  CHECK_THAT(expect("plan rows.yaml data.train={\"path\":\"a\",\"wieght\":1}", 2).err,
             mentions("Did you mean weight?"));
  CHECK_THAT(expect("plan rows.yaml data.columns.system=sistem", 2).err,
             mentions("no row has that column"));
}

TEST_CASE_METHOD(Controls, "prepare reports on the data, and fills the cache") {
  write("held.jsonl", R"({"prompt": "3+1=", "completion": "4"})"
                      "\n"
                      R"({"prompt": "a question that is too long", "completion": "b"})");
  const std::string command =
      "prepare rows.yaml data.validation=held.jsonl data.shuffle=false data.cache=tokens";
  const Outcome first = expect(command);
  CHECK_THAT(first.out, mentions("rows       11\n") && mentions("69, of which 24 are targets") &&
                            mentions("shortest 6, median 6, 95th percentile 8, longest 8") &&
                            mentions("1 rows truncated") && mentions("no target  1 rows") &&
                            mentions("duplicates: 1 of the 2") && mentions("0+1=[[1(end)]]") &&
                            mentions("written to"));
  CHECK_THAT(expect(command).out, mentions("found in"));
}

TEST_CASE_METHOD(Controls, "other trainers' names for keys get the hint that is meant") {
  const std::pair<const char*, const char*> cases[] = {
      {"learning_rate=1", "optimizer.lr"},           {"lerning_rate=1", "optimizer.lr"},
      {"num_train_epochs=1", "mean epochs"},         {"epoch=1", "mean epochs"},
      {"model.lora.r=8", "model.lora.rank"},         {"max_length=8", "model.context"},
      {"warmup_ratio=0.1", "schedule.warmup_ratio"}, {"--output_dir x", "--out"}};
  for (const auto& [typed, hint] : cases)
    CHECK_THAT(expect(std::string("train rows.yaml ") + typed, 2).err, mentions(hint));
}

TEST_CASE_METHOD(
    Controls,
    "compare reads other trainers' logs, says how they fail to line up, and ranks a sweep") {
  train(*this, "steps=20 --out sweep/fast");
  const std::vector<Json> lines = metrics("sweep/fast");
  const auto log = [&](const std::string& head, const std::string& form, int first, int period,
                       bool has_means = false) {
    std::string text = head;
    for (int step = period; step <= 20; step += period) {
      double loss = 0;
      for (int i = 1; i <= (has_means ? period : 1); ++i)
        loss += lines[step - i]["loss"].get<double>();
      text += fmt::format(fmt::runtime(form), step - 1 + first, has_means ? loss / period : loss) +
              "\n";
    }
    write("log", text);
    return run("compare sweep/fast log --tolerance 1e-4 --no-plot");
  };
  CHECK(log("s:0 tel:4.1\n", "s:{} trl:{:.4f} lr:0.01 norm:1.0", 0, 1).status == 0);
  CHECK(log("val loss 4.1\n", "step {:4}/20 | loss {:.6f} (+nanz)| norm 1.0 (+nanz)| lr 1e-2", 1, 1)
            .status == 0);
  CHECK(log("0 val 4.1\n", "{} train {:.6f}", 0, 1).status == 0);
  CHECK(
      log("step 0: train loss 4.1, val loss 4.1\n", "iter {}: loss {:.4f}, time 9ms, mfu 1%", 0, 5)
          .status == 0);
  CHECK(log("epoch,step,train_loss_step,val_loss\n", "0,{},{},", 0, 5).status == 0);
  CHECK(log("", R"({{"current_steps": {}, "total_steps": 20, "loss": {}}})", 1, 5, true).status ==
        0);
  CHECK_THAT(log("step,loss\n", "{},{}", 1, 5, true).err, mentions("seem to be means"));
  CHECK_THAT(log("step,loss\n", "{},{}", 0, 4).err, mentions("one behind"));

  train(*this, "steps=20 optimizer.lr=1e-4 --out sweep/a-slow");
  const std::string report = expect("compare sweep --no-plot", 1).out;
  CHECK_THAT(report, mentions("lowest validation loss") &&
                         mentions("step  optimizer.lr\n  1     sweep/fast") &&
                         mentions("2     sweep/a-slow"));
}

}  // namespace
}  // namespace lockstep::testing::run_controls_test
