#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"
#include "tests/support/process.hpp"

namespace lockstep::testing::bad_input_test {
namespace {

using namespace std::string_literals;

struct BadInput {
  std::string given;
  std::vector<std::string> message;  // parts of it
};

void check_refusal(const Workspace& space, const std::string& arguments, const BadInput& input) {
  const Outcome outcome = space.run(arguments);
  CAPTURE(input.given.substr(0, 200), outcome.err);
  CHECK(outcome.status == 2);
  CHECK(outcome.out.empty());
  CHECK_FALSE(std::filesystem::exists(space.path() / "runs"));
  for (const std::string& part : input.message) CHECK_THAT(outcome.err, mentions(part));
}

std::string alias_bomb() {
  std::string text = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n";
  for (int level = 1; level < 12; ++level) {
    const std::string name = "a" + std::to_string(level);
    text += name + ": &" + name + " [";
    for (int i = 0; i < 9; ++i) text += "*a" + std::to_string(level - 1) + ", ";
    text += "]\n";
  }
  return text;
}

TEST_CASE("a bad config file ends with status 2, the line and the remedy") {
  const BadInput inputs[] = {
      {"seed: 1\nstpes: 5\n", {"bad.yaml:2", "'stpes'", "Did you mean steps?"}},
      {"model:\n  layers: 2\n  widht: 8\n", {"bad.yaml:3", "Did you mean model.width?"}},
      {"lr: 0.1\n", {"bad.yaml:1", "Did you mean optimizer.lr?"}},
      {"optimizer: {learning_rate: 0.1}\n", {"bad.yaml:1", "Did you mean optimizer.lr?"}},
      {"{\"fp16\": {},\n\"train_batch_size\": 8}", {"bad.yaml:2", "`deepspeed: "}},
      {"\ndeepspeed: nowhere.json\n", {"bad.yaml:2", "nowhere.json", "No such file"}},
      {"batch: {colour: 1}\n", {"bad.yaml:1", "global, micro and presum"}},
      {"steps: 1\nseed: 2\nsteps: 3\n", {"bad.yaml:3", "duplicate key steps", "bad.yaml:1"}},
      {"zero: {stage: 1}\nzero.stage: 2\n", {"bad.yaml:2", "duplicate key zero.stage"}},
      {"model: {heads: 1}\nmodel: {width: 2}\n", {"bad.yaml:2", "duplicate key model"}},
      {"\nzero: {stage: 2, offload_params: cpu}\n", {"bad.yaml:2", "Set zero.stage to 3"}},
      {"batch:\n  global: 12\n  micro: 5\n", {"bad.yaml:3", "bad.yaml:2", "such as 4"}},
      {"model:\n  width: 30\n  heads: 4\n", {"bad.yaml:3", "must divide the width", "32"}},
      {"steps: many\n", {"bad.yaml:1", "'many'", "an integer"}},
      {"steps:\n", {"bad.yaml:1", "steps is empty"}},
      {"model: 3\n", {"bad.yaml:1", "model is a section"}},
      {"model:\n\tlayers: 2\n", {"bad.yaml:2", "a tab"}},
      {"seed: 1\nsteps:\u00A05\n", {"bad.yaml:2", "no-break space"}},
      {"```yaml\nsteps: 5\n```\n", {"bad.yaml:1", "code fence"}},
      {"model: {layers:2}\n", {"bad.yaml:1", "a space after the colon"}},
      {"model: {layers: 2\nsteps: 1\n", {"bad.yaml:2", "not valid YAML"}},
      {"steps: 1\n---\nsteps: 2\n", {"bad.yaml:3", "second document"}},
      {"- steps\n", {"bad.yaml:1", "no config"}},
      {",\n", {"bad.yaml:1"}},
      {"model: &m {lora: *m}\n", {"bad.yaml:1", "refers to itself"}},
      {alias_bomb(), {"aliases expanded"}},
      {"steps: " + std::string(5000, '['), {"nested more than"}},
      {std::string(2 << 20, '#'), {"larger than the limit"}},
      {"\xFF\xFEs\0t\0"s, {"UTF-16"}},
      {"steps: 1\n", {"bad.yaml", "data.train is missing"}},
      {"\ndata: {train: nowhere.txt}\n", {"bad.yaml:2", "nowhere.txt", "No such file"}},
  };
  const Workspace space;
  for (const BadInput& input : inputs) {
    space.write("bad.yaml", input.given);
    check_refusal(space, "train bad.yaml", input);
  }
}

TEST_CASE("bad overrides, options and data end with status 2") {
  const BadInput inputs[] = {
      {"steps", {"KEY=VALUE"}},
      {"steps=1.5", {"command line", "an integer"}},
      {"steps=1e30", {"an integer from 1 to"}},
      {"optimizer.lr=nan", {"a number"}},
      {"optimizer.betas=[0.9]", {"a list of 2"}},
      {"optimizer.betas=[0.9,1]", {"below 1"}},
      {"schedule.type=cosin", {"Did you mean cosine?"}},
      {"schedule=linear schedule.min_lr=1", {"cannot exceed", "base.yaml:5"}},
      {"zero.offload_dir=absent", {"zero.offload_dir", "no such folder"}},
      {"model.vocab=5", {"28 tokens"}},
      {"recompute=3", {"recompute is 3", "has 2"}},
      {"recompute=block", {"recompute is block", "none, blocks"}},
      {"data.validation=1.5", {"below 1"}},
      {"data.validation=one.txt", {"data.validation", "fewer than the 2 tokens"}},
      {"data.train=empty.txt", {"data.train", "empty"}},
      {"data.train=one.txt", {"too short", "needs 9"}},
      {"data.train=latin.txt", {"latin.txt:2", "0xE9", "iconv"}},
      {"--ranks 0", {"--ranks", "an integer"}},
      {"--ranks 2 data.train=empty.txt", {"empty"}},
      {"--stop-after soon", {"--stop-after", "'soon'"}},
      {"--fast", {"--fast"}},
      {"--resum", {"Did you mean --resume?"}},
      {"--zero.stage 3", {"write zero.stage=VALUE"}},
      {"optimizer=sgd optimizer.nesterov=true", {"command line", "optimizer.momentum above 0"}},
      {"memory_budget=768", {"memory_budget", "such as 768MiB"}},
      {"--out text.txt", {"exists already"}},
      {"--out text.txt/run", {"cannot create"}},
  };
  const Workspace space;
  space.write("empty.txt", "");
  space.write("one.txt", "a");
  space.write("latin.txt", "tea\ncaf\xE9\n");
  for (const BadInput& input : inputs) {
    check_refusal(space, "train base.yaml " + input.given, input);
  }
}

TEST_CASE("bad usage ends with status 2") {
  const BadInput inputs[] = {
      {"", {"--help"}},
      {"trian", {"Did you mean train?"}},
      {"train", {"CONFIG"}},
      {"train absent.yaml", {"absent.yaml", "No such file"}},
      {"train future", {"give --out future --resume"}},
      {"train --resume", {"--resume needs --out"}},
      {"train --out futur --resume", {"futur holds no run"}},
      {"train chats.jsonl", {"data.train=chats.jsonl"}},
      {"train some/model chats.jsonl", {"model.from=some/model"}},
      {"train --model some/model", {"model.from=NAME data.train=FILE"}},
      {"eval future --data a.csv data.columns.prompt=q", {"write --columns prompt=q."}},
      {"chat future data.chat_format=chatml", {"write --chat-format chatml."}},
      {"sample tuned.gguf", {"does not read"}},
      {"sample future/checkpoints/step-00000001", {"is a checkpoint", "--step"}},
      {"sample .", {"no run folder"}},
      {"sample . --temperature=-1", {"--temperature"}},
      {"sample future", {"format version 99"}},
  };
  const Workspace space;
  space.write("future/run.json", R"({"format_version": 99})");
  space.write("tuned.gguf", "GGUF");
  space.write("future/checkpoints/step-00000001/manifest.json", "{}");
  for (const BadInput& input : inputs) check_refusal(space, input.given, input);
}

TEST_CASE("what stands for a model or a config elsewhere is named as such") {
  const Workspace space;
  const auto error_of = [&](const std::string& program, const char* command, const char* given) {
    Process process({"env", "-C", space.path(), "HF_HUB_OFFLINE=1", program, command, given});
    CHECK(process.wait() == 2);
    return process.err();
  };
  const std::string built = binary_dir() / "bin/lockstep";
  space.write("runs/tuned/run.json", "{}");
  CHECK_THAT(error_of(built, "sample", "runs/tund"), mentions("there is no folder runs/tund"));
  CHECK_THAT(error_of(built, "sample", "https://huggingface.co/some/model/tree/main"),
             mentions("name alone: some/model\n"));

  const std::string config = space.write("top/share/doc/lockstep/configs/tiny.yaml", "");
  std::filesystem::create_directory(space.path() / "top/bin");
  std::filesystem::copy_file(built, space.path() / "top/bin/lockstep");
  CHECK_THAT(error_of("top/bin/lockstep", "train", "configs/tiny.yaml"), mentions(config));
}

TEST_CASE("rows that were saved in another way are refused with the remedy") {
  const Workspace space;
  const std::string train = "train base.yaml data.tokenizer=bytes data.validation=0 data.train=";
  const std::pair<std::string, BadInput> inputs[] = {
      {"a.json", {R"({"data": [{"text": "a"}]})", {"jq .data"}}},
      {"a.jsonl", {R"([{"role": "user", "content": "a"}])", {"a whole chat"}}},
      {"a.xlsx", {"PK\x03\x04", {"Save it as CSV"}}},
      {"a.arrow", {"ARROW1", {"as Parquet"}}}};
  for (const auto& [file, input] : inputs) {
    space.write(file, input.given);
    check_refusal(space, train + file, input);
  }
  space.write("a.jsonl", R"({"prompt": null, "chosen": "a", "rejected": "b"})");
  check_refusal(space, train + "a.jsonl objective=dpo", {"", {"a.jsonl:1", "prompt is null"}});
}

TEST_CASE("what is accepted, but hardly meant, is not passed over") {
  const Workspace space;
  for (const std::string header : {"instruction,output", "prompt,completion"}) {
    space.write("a.csv", header + "\nHi,\nYo,Yes\nOh,\n");
    CHECK_THAT(space.expect("tokenize bytes a.csv").err,
               mentions("an answer is empty") && mentions("in 2 of the rows"));
  }
  const std::string offload = "train base.yaml steps=1 zero.offload_activations=disk";
  CHECK_THAT(space.expect(offload).err, mentions("set recompute too"));
  CHECK_THAT(space.expect(offload + " recompute=blocks").err, !mentions("set recompute too"));
}

}  // namespace
}  // namespace lockstep::testing::bad_input_test
