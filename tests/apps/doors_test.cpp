// What was trained is what a later run, sample, eval and an export use.
#include <nlohmann/json.hpp>

#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"

namespace lockstep::testing::doors_test {
namespace {

using Json = nlohmann::json;

/// `base` is a small Llama of bytes, which has seen only text.
struct Doors : Workspace {
  Doors() {
    expect(
        "train base.yaml data.tokenizer=bytes model.type=llama model.width=32 model.context=96 "
        "model.dropout=0 steps=1 data.validation=0 --out first");
    expect("export first base");
    write("chat.jsonl", R"({"instruction": "Moss?", "output": "<hue>Lime"})");
    write("tune.yaml",
          "steps: 60\nthreads: 1\nmodel: {from: base, lora: {rank: 4}}\ndata: {train: "
          "chat.jsonl}\nbatch: {global: 1}\noptimizer: {lr: 2e-2}\n");
  }

  std::string answer(const std::string& model) const {
    return expect("sample " + model + " --chat --prompt Moss? --temperature 0 --tokens 20").out;
  }
  std::string tokens(const std::string& model) const {
    return expect("tokenize " + model + " chat.jsonl --json").out;
  }
  double loss(const std::string& model) const {
    return Json::parse(
        expect("eval " + model + " --data text.txt --context 32 --json").out)["loss"];
  }
};

TEST_CASE_METHOD(Doors, "new tokens, the chat format and its stop token follow the model") {
  CHECK_THAT(expect("train tune.yaml data.chat_format=chatml "
                    "model.add_tokens=[<|im_start|>,<|im_end|>,<hue>] --out tuned")
                 .err,
             mentions("the embedding and the head are trained"));
  CHECK_THAT(tokens("tuned"), mentions("259, 76, 105, 109, 101, 258"));
  expect("export tuned whole");
  CHECK_THAT(expect("export tuned adapter --adapter").err, mentions("eos_token_id=[256, 258]"));
  expect("train tune.yaml model.from=tuned steps=1 optimizer.lr=0 --out later");
  for (const char* door : {"tuned", "whole", "adapter", "later"}) {
    INFO(door);
    CHECK(answer(door) == "<hue>Lime\n");
    CHECK(tokens(door) == tokens("tuned"));
  }
  CHECK(Json::parse(read("whole/generation_config.json"))["eos_token_id"] == Json{256, 258});
  expect("train tuned/config.yaml zero.stage=3 --out again");
  expect("compare tuned again");
}

TEST_CASE_METHOD(Doors, "an end token that special_tokens_map.json gives follows the model") {
  expect("train tune.yaml model.add_tokens=[<stop>] steps=1 --out grown");
  expect("export grown mapped");
  Json settings = Json::parse(read("mapped/tokenizer_config.json"));
  settings.erase("added_tokens_decoder");
  write("mapped/tokenizer_config.json", settings.dump());
  write("mapped/special_tokens_map.json", R"({"eos_token": "<stop>"})");
  write("pair.jsonl", R"({"prompt": "a", "completion": "b"})");
  expect("train model.from=mapped data.train=pair.jsonl data.validation=0 steps=1 --out tuned");
  CHECK_THAT(expect("tokenize tuned pair.jsonl --json").out, mentions("97, 98, 257"));
}

TEST_CASE_METHOD(Doors, "a run keeps the step of the run that it started from") {
  expect("train tune.yaml model.from=first steps=1 --out tuned");
  const double before = loss("tuned");
  expect("train --out first --resume steps=2 --accept-changes");
  CHECK(loss("tuned") == before);
}

TEST_CASE_METHOD(Doors, "a format whose marks are no tokens ends with the end token") {
  CHECK_THAT(
      expect(
          "train tune.yaml data.chat_format=chatml model.lora.rank=0 optimizer.lr=1e-2 --out tuned")
          .err,
      mentions("lacks <|im_end|>"));
  expect("export tuned whole");
  CHECK(answer("whole") == "<hue>Lime\n");
  write("endless.jinja", "{% for m in messages %}{{ m.role }}: {{ m.content }}.{% endfor %}");
  CHECK_THAT(expect("train tune.yaml data.chat_format=endless.jinja steps=1").err,
             mentions("cannot learn to stop"));
}

TEST_CASE_METHOD(Doors, "a template's file and its arguments are kept with the run") {
  write(
      "own.jinja",
      "{% for m in messages %}{{ m.role }}{{ sign.of[0] }}{{ m.content + eos_token }}{% endfor %}");
  write("own.yaml",
        read("tune.yaml") +
            "data.chat_format: own.jinja\ndata.chat_arguments: 'sign={\"of\": [\"#\", null]}'\n");
  expect("train own.yaml steps=1 --out tuned");
  std::filesystem::remove(path() / "own.jinja");
  expect("export tuned whole");
  CHECK_THAT(tokens("whole"), mentions("114, 35, 77"));
  CHECK(tokens("tuned") == tokens("whole"));
}

TEST_CASE_METHOD(Doors, "an untrained end token gets a trained head, or a warning") {
  expect(
      "train tune.yaml data.chat_format=chatml model.add_tokens=[<|im_end|>,<a>,<b>,<c>] steps=1 "
      "optimizer.lr=0 --out spare");
  expect("export spare reserved");
  const std::string command = "train tune.yaml model.from=reserved steps=1 ";
  CHECK_THAT(expect(command + "model.lora.train=none").err,
             mentions("warning: <|im_end|>, which ends an answer, is untrained"));
  expect(command + "--out tuned");
  CHECK_THAT(read("tuned/config.yaml"), mentions("train: [embed_tokens, lm_head]"));
}

TEST_CASE_METHOD(Doors,
                 "an adapter is trained further, or gets another on top, and exports on its base") {
  expect("train tune.yaml steps=5 model.lora.targets=q_proj model.lora.train=norm --out one");
  expect("export one adapter --adapter");
  for (const std::string from : {"one", "adapter"}) {
    const std::pair<std::string, std::string> ways[] = {{"model.lora.continue=true", "4"},
                                                        {"model.lora.rank=2", "2"}};
    for (const auto& [way, rank] : ways) {
      const std::string run = from + rank;
      expect("train tune.yaml steps=3 model.from=" + from + " " + way + " --out " + run);
      expect("export " + run + " " + run + "-adapter --adapter");
      CHECK(loss(run + "-adapter") == Approx(loss(run)).epsilon(1e-5));
      CHECK(loss(run) != Approx(loss("one")).epsilon(5e-5));
      const Json config = Json::parse(read(run + "-adapter/adapter_config.json"));
      CHECK(config["r"] == std::stoi(rank));
      CHECK(config["base_model_name_or_path"].get<std::string>().ends_with("/base"));
    }
  }
  CHECK_THAT(expect("train tune.yaml model.lora.continue=true", 2).err,
             mentions("no plain LoRA adapter"));
  CHECK_THAT(expect("train model.from=adapter data.train=text.txt steps=1 --out built-in").err,
             mentions("built-in fine-tuning config"));
  CHECK_THAT(read("built-in/config.yaml"), mentions("continue: true") && mentions("rank: 4"));
}

}  // namespace
}  // namespace lockstep::testing::doors_test
