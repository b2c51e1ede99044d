#include <cmath>
#include <numbers>

#include "lockstep/apps/compare.hpp"
#include "lockstep/apps/objective.hpp"
#include "lockstep/apps/planning.hpp"
#include "lockstep/autograd/metric.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/models/scoring.hpp"
#include "lockstep/zero/engine.hpp"
#include "tests/apps/objective_runs.hpp"

namespace lockstep::testing::objectives_test {
namespace {

using Runs = ObjectiveRuns;
using Text = std::string;

const Text kSoft = Text(Runs::kDistill) + "objective.temperature=2 objective.alpha=0.7 ";

TEST_CASE_METHOD(Runs, "objectives follow PyTorch for ten steps") {
  const std::pair<Text, Text> cases[] = {
      {"sigmoid", kDpo},
      {"sigmoid", Text(kDpo) + "objective.reference=cached"},
      {"sigmoid", Text(kDpo) + "objective.reference=@student"},
      {"ipo", Text(kDpo) + "objective.loss=ipo objective.beta=2 optimizer.lr=1e-4"},
      {"simpo", Text(kDpo) + "objective.loss=simpo"},
      {"distill", kSoft},
      {"distill_capped", kSoft + "model.from=@teacher objective.teacher=@student"},
      {"classify", kClassify}};
  int number = 0;
  for (const auto& [name, keys] : cases) {
    const Text run = std::to_string(++number);
    train(run, keys + " checkpoint=none");
    const auto steps = metrics(run);
    const nlohmann::json expected = from_pytorch(name);
    REQUIRE(steps.size() == 10);
    for (size_t step = 0; step < steps.size(); ++step) {
      for (const auto& [key, value] : expected.at(step).get<std::map<Text, double>>()) {
        CAPTURE(keys, step, key);
        CHECK(steps[step].at(key).get<double>() ==
              Approx(value).epsilon(key == "grad_norm" ? 1e-4 : 0).margin(5e-5));
      }
    }
  }
}

TEST_CASE_METHOD(Runs, "no layout and no resume changes a bit of an objective") {
  const Text objective =
      GENERATE(Text(kDpo), Text(kDpo) + "objective.reference=cached precision=bf16 ",
               Text(kDpo) + "model.lora.rank=2 model.dropout=0.1 ",
               kSoft + "data.pack=true model.context=16 model.quantize=int8 ",
               Text(kClassify) + "model.lora.rank=2 ", Text(kGrpo),
               Text(kGrpo) + "objective.beta=0.1 precision=bf16 ");
  CAPTURE(objective);
  // An epoch ends with a short step.
  const Text keys = objective +
                    "steps=4 data.shuffle=true data.validation=0.2 data.whole_epochs=true "
                    "batch.global=6 optimizer.type=adamw ";
  const Text hash = train("plain", keys + "checkpoint=none").weights_hash;
  const Text sharded =
      keys + "zero.stage=3 zero.offload_params=cpu recompute=blocks checkpoint=none";
  CHECK(train("sharded", sharded, 2).weights_hash == hash);
  CHECK(train("resumed", keys + "zero.stage=1", 2, {.stop_after = 2}).weights_hash != hash);
  CHECK(train("resumed", keys + "zero.stage=3 zero.offload_params=disk zero.offload_dir=@", 4,
              {.resume = true})
            .weights_hash == hash);
  CHECK(metrics("sharded") == metrics("plain"));
  CHECK(metrics("resumed") == metrics("plain"));
  if (objective.starts_with(kGrpo))
    CHECK(read("resumed/completions.jsonl") == read("plain/completions.jsonl"));
}

TEST_CASE_METHOD(Runs, "a plan counts frozen models, and holds for the longest rows") {
  Text rows;
  for (const char letter : Text("wxyz"))
    rows += Text(R"({"prompt": ")") + letter + R"(ab", "chosen": "cdef", "rejected": "gh"})" + "\n";
  write("even.jsonl", rows);
  const auto planned = [&](const Text& keys) {
    return parse_json(expect("plan run.yaml --json " + keys).out, "plan")
        .at("peak_tensor_bytes")
        .get<int64_t>();
  };
  const Text even = Text(kDpo) + "steps=2 data.train=";
  CHECK(planned(even + "even.jsonl") == train("even", even + "@even.jsonl").peak_tensor_bytes);
  CHECK(planned(even + "even.jsonl objective.reference=cached") < planned(even + "even.jsonl"));
  int number = 0;
  for (const Text& keys :
       {Text(kDpo), kSoft, Text(kClassify), Text(kGrpo) + "objective.beta=0.1"}) {
    CAPTURE(keys);
    const Text plan = plan_report(config_with(keys), language_modeling_task, {.json = true});
    const int64_t peak = train(std::to_string(++number), keys).peak_tensor_bytes;
    CHECK(parse_json(plan, "plan").at("peak_tensor_bytes") >= peak);
    CHECK(parse_json(plan, "plan").at("peak_tensor_bytes") < 2 * peak);
  }
}

TEST_CASE_METHOD(Runs, "the reference is the model as the run began, however it is kept") {
  const auto first_loss = [&](const Text& run) { return metrics(run)[0].at("loss").get<double>(); };
  const Text lora = Text(kDpo) + "model.lora.rank=2 steps=3 optimizer.lr=0.5 ";
  const Text hash = train("base", lora).weights_hash;
  CHECK_THAT(read("base/config.yaml"), mentions("reference: base"));
  CHECK(first_loss("base") == Approx(std::numbers::ln2).epsilon(1e-7));
  CHECK(train("copy", lora + "objective.reference=copy").weights_hash == hash);

  const Text further =
      Text(kDpo) + "model.from=@base model.lora.continue=true precision=bf16 steps=1 ";
  train("further", further);
  CHECK(first_loss("further") == Approx(std::numbers::ln2).epsilon(1e-7));
  CHECK_THROWS_WITH(train("no", further + "objective.reference=base"), mentions("fresh LoRA"));
  train("new", Text(kDpo) + "model.from=none model.layers=1 model.width=8 steps=1");
  CHECK(first_loss("new") == Approx(std::numbers::ln2).epsilon(1e-7));

  const Text small = lora + "model.quantize=nf4 ";
  CHECK(train("small copy", small + "objective.reference=copy").weights_hash ==
        train("small", small).weights_hash);
  CHECK(first_loss("small") == Approx(std::numbers::ln2).epsilon(1e-7));
  train("rounded", Text(kDpo) + "steps=1 model.quantize=int8");
  CHECK(first_loss("rounded") != first_loss("base"));
  CHECK(first_loss("rounded") == Approx(std::numbers::ln2).margin(0.02));

  const Text cached = Text(kDpo) + "objective.reference=cached steps=3";
  const Text resume = "train run.yaml --out cached --resume " + cached;
  CHECK_THAT(expect(resume + " --stop-after 1").err, mentions("scoring"));
  CHECK_THAT(expect(resume + " --stop-after 2").err, !mentions("scoring"));
  write("cached/reference_scores.bin", read("cached/reference_scores.bin") + "more");
  CHECK_THAT(expect(resume).out, mentions(train("whole", cached).weights_hash));
}

TEST_CASE_METHOD(Runs, "pairs read the same as chats in any form, and as a table") {
  const Text ask = R"({"role": "user", "content": "hi"})";
  const Text yes = R"({"role": "assistant", "content": "yes"})";
  const Text no = R"({"role": "assistant", "content": "no"})";
  const Text chats =
      R"("chosen": [)" + ask + "," + yes + R"(], "rejected": [)" + ask + "," + no + "]}";
  write("a.jsonl", R"({"prompt": [)" + ask + R"(], "chosen": [)" + yes + R"(], "rejected": "no"})");
  write("b.jsonl", "{" + chats);
  write("c.jsonl", R"({"prompt": "hi", )" + chats);
  write("d.jsonl", R"({"prompt": "hi", "chosen": "yes", "rejected": "no"})");
  write("e.csv", "\xEF\xBB\xBFq;good;rejected\r\nhi;yes;no\r\n\r\n");
  const auto hash_on = [&](const Text& file, const Text& keys = "") {
    return train(file + "-run",
                 Text(kDpo) + "steps=1 data.chat_format=zephyr data.train=@" + file + keys)
        .weights_hash;
  };
  const Text of_chat = hash_on("a.jsonl");
  CHECK(hash_on("b.jsonl") == of_chat);
  CHECK(hash_on("c.jsonl") == of_chat);
  const Text of_texts = hash_on("d.jsonl");
  CHECK(of_texts != of_chat);
  CHECK(hash_on("e.csv", " data.columns.prompt=q data.columns.chosen=good") == of_texts);
  CHECK_THAT(expect("prepare run.yaml objective=dpo model.context=7").err,
             mentions("a pair is left out") && mentions("loses its end") &&
                 mentions("\"label\" is not read"));
}

TEST_CASE_METHOD(Runs, "a mistake in an objective is named before the run begins") {
  write("half.jsonl", read("rows.jsonl") + R"({"prompt": "a", "chosen": "b"})");
  const std::pair<Text, Text> mistakes[] = {
      {"objective=dop", "Did you mean dpo"},
      {Text(kDpo) + "data.train=@half.jsonl", "half.jsonl:13: the row has no rejected"},
      {Text(kDpo) + "data.train=@text.txt", "holds no rows"},
      {Text(kDpo) + "objective.group=3", "objective.group is 3, but nothing reads it"},
      {Text(kDpo) + "objective.loss=simpo objective.reference=copy", "nothing reads it"},
      {Text(kDpo) + "objective.beta=0", "learns nothing"},
      {Text(kDpo) + "model.context=1", "no row that can be used"},
      {"objective=distill", "objective.teacher is missing"},
      {kSoft + "objective.alpha=2", "from 0 to 1"},
      {kSoft + "objective.teacher=" + (source_dir() / "tests/fixtures/pretrained/qwen2").string(),
       "it has 32 tokens"},
      {Text(kClassify) + "objective.labels=[far,near]", "row 2 of the data has the label 'mid'"},
      {Text(kClassify) + "objective.labels=[far,far]", "appears twice"},
      {Text(kGrpo) + "objective.pattern=(a", "no regular expression"},
      {Text(kGrpo) + "objective.reward=exact", "the row has no answer"},
      {Text(kGrpo) + "objective.reward=exakt", "Did you mean exact"},
      {Text(kGrpo) + "objective.beta=1 objective.reference=cached", "new at each step"}};
  for (const auto& [keys, message] : mistakes) {
    CAPTURE(keys);
    CHECK_THROWS_WITH(train("run", keys), mentions(message));
  }
  CHECK_FALSE(std::filesystem::exists(path() / "run"));
}

TEST_CASE_METHOD(Runs, "a classifier learns, predicts and is exported") {
  write("signs.csv", "text,label\nab+,1\nab-,0\nc-,0\nbca+,1\n");
  expect(
      "train run.yaml --out run objective=classify objective.labels=[minus,plus] "
      "data.train=signs.csv data.validation=signs.csv model.lora.rank=2 optimizer.type=adamw");
  const nlohmann::json last = metrics("run").back();
  CHECK(last.at("validation_accuracy") == 1);
  const auto predicted = parse_lines(expect("predict run --data signs.csv").out);
  REQUIRE(predicted.size() == 4);
  double loss = 0;
  for (size_t i = 0; i < 4; ++i) {
    const char* label = i % 3 == 0 ? "plus" : "minus";
    CHECK(predicted[i].at("label") == label);
    loss -= std::log(predicted[i].at("probabilities").at(label).get<double>()) / 4;
  }
  CHECK(loss == Approx(last.at("validation_loss").get<double>()).epsilon(1e-4));

  expect("export run model");
  write("one_wrong.csv", "text,label\nab+,plus\nab-,minus\nc-,plus\nbca+,1\n");
  for (const std::string model : {"run", "model"}) {
    const auto measured = parse_lines(expect("eval " + model + " --json --data signs.csv").out);
    CHECK(measured.at(0).at("loss").get<double>() == Approx(loss).epsilon(1e-4));
    CHECK_THAT(expect("eval " + model + " --data one_wrong.csv").out,
               mentions("over 4 rows; accuracy 75.00%") && !mentions("perplexity"));
  }
  std::string many = "text,label\n";
  for (int row = 0; row < 1500; ++row) many += row % 5 == 0 ? "ab+,0\n" : "ab-,0\n";
  write("many.csv", many);
  const std::string alone = expect("eval run --json --data many.csv").out;
  CHECK_THAT(alone, mentions(R"("rows": 1500, "accuracy": 0.8})"));
  CHECK(expect("eval run --json --data many.csv --ranks 2").out == alone);
  write("other.csv", "text,label\nab+,plus\nab,zero\n");
  CHECK_THAT(expect("eval run --data other.csv", 2).err,
             mentions("other.csv:3") && mentions("minus, plus"));

  const nlohmann::json config = parse_json(read("model/config.json"), "config.json");
  CHECK(config.at("architectures").at(0) == "LlamaForSequenceClassification");
  CHECK(config.at("id2label").at("1") == "plus");
  CHECK_THAT(read("model/model.safetensors"), mentions("\"score.weight\"") && !mentions("lm_head"));
  CHECK(parse_lines(expect("predict model --text ab-").out)
            .at(0)
            .at("probabilities")
            .at("plus")
            .get<double>() ==
        Approx(predicted[1].at("probabilities").at("plus").get<double>()).epsilon(1e-4));
  CHECK_THAT(expect("predict student --text a", 2).err, mentions("no classifier"));
  CHECK_THAT(expect("export run adapter --adapter", 2).err, mentions("classifier"));
  CHECK_THAT(expect("export run model.gguf", 2).err, mentions("classifier"));
  CHECK_THAT(expect("predict model --text a").err, !mentions("no effect"));
  CHECK_THAT(expect("sample model --prompt a", 2).err, mentions("is a classifier"));

  nlohmann::json other = config;
  other["problem_type"] = "multi_label_classification";
  write("model/config.json", other.dump());
  CHECK_THAT(expect("predict model --text a", 2).err, mentions("single_label_classification"));
  other.erase("problem_type");
  other["id2label"].erase("1");
  write("model/config.json", other.dump());
  CHECK_THAT(expect("predict model --text a", 2).err, mentions("two labels or more"));
}

TEST_CASE_METHOD(Runs, "compare plots an objective's metrics") {
  train("run", Text(kDpo) + "steps=3 data.validation=0.2");
  const Comparison comparison({path() / "run", path() / "run"});
  CHECK_THAT(comparison.plot(),
             mentions(" margin by step") && mentions("validation_accuracy by step"));
  CHECK_THAT(comparison.svg(), mentions(">accuracy by step"));
  CHECK_THAT(comparison.html(),
             mentions(R"(["margin",[1,0,1,)") && mentions(R"(["validation_margin",[0,0,3,)"));
}

/// Makes the rejected answers less likely.
struct Unlikelihood : RowObjective {
  std::shared_ptr<LanguageModel> model;

  std::string main_column() const override { return "rejected"; }
  Example encode(DataRow& row) const override { return {{row.answer("rejected")}}; }
  void set_up(ObjectiveSetup& setup) override { model = setup.model; }
  Tensor loss(const MicroBatch&, const std::vector<Example>& rows) override {
    std::vector<Document> answers;
    double numbers = 0;
    for (const Example& row : rows) {
      answers.push_back(row.documents[0]);
      numbers += static_cast<double>(row.number) / static_cast<double>(rows.size());
    }
    record_metric("row", full({}, numbers));
    return target_log_probs(*model, answers).sum(1).mean();
  }
};
const RegisterObjective unlikelihood("unlikelihood",
                                     [](Config&) { return std::make_shared<Unlikelihood>(); });

TEST_CASE_METHOD(Runs, "rows are mixed by the weights of their sources") {
  write("one.jsonl", R"({"prompt": "a", "rejected": "b"})");
  train("run", "objective=unlikelihood steps=1 data.train=[@one.jsonl," +
                   (path() / "rows.jsonl").string() + "] data.weights=[2,2]");
  CHECK(metrics("run")[0].at("row") == (0 + 0 + 1 + 2) / 4.0);
}

TEST_CASE_METHOD(Runs, "a program adds an objective, and a callback sees and stops its steps") {
  std::vector<double> losses;
  const auto on_step = [&](StepReport& report) {
    report.stop = rank() == 1 && report.step == 4;
    if (rank() != 0) return;
    losses.push_back(report.loss);
    report.metrics["twice"] =
        2 * report.metrics.at("row") + static_cast<double>(report.engine.steps_taken());
  };
  const TrainSummary summary = train("run", "objective=unlikelihood", 2, {.on_step = on_step});
  CHECK(summary.steps == 4);
  CHECK(summary.metrics.at("row") == 1.5);
  CHECK(losses.at(3) < losses.at(0));
  CHECK(metrics("run").at(1).at("twice") == 2 * 5.5 + 2);
  CHECK(train("run", "objective=unlikelihood", 1, {.resume = true}).weights_hash ==
        train("whole", "objective=unlikelihood").weights_hash);
}

}  // namespace
}  // namespace lockstep::testing::objectives_test
