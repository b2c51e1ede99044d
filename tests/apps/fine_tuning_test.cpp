// model.from, LoRA, Muon and export, through the command.
#include <algorithm>

#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"

namespace lockstep::testing::fine_tuning_test {
namespace {

namespace fs = std::filesystem;

/// Has a small Llama, trained from scratch in `first` and exported to `base`, and tune.yaml.
struct Tuning : Workspace {
  Tuning() {
    output("train base.yaml model.type=llama model.kv_heads=1 optimizer=muon --out first");
    output("export first base");
    write("tune.yaml",
          "steps: 6\nmodel: {from: base}\ndata: {train: text.txt}\nbatch: {global: 4, micro: "
          "2}\noptimizer: {lr: 3e-2}\n");
  }

  std::string sample(const std::string& model) const {
    return output("sample " + model + " --prompt the --tokens 60 --temperature 0.5");
  }
  void check_refused(const std::string& arguments, const std::string& message) const {
    const Outcome outcome = run(arguments);
    INFO(arguments);
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, mentions(message));
  }
  uintmax_t bytes_in(const std::string& folder) const {
    uintmax_t bytes = 0;
    for (const auto& entry : fs::recursive_directory_iterator(path() / folder)) {
      if (entry.path().extension() == ".safetensors") bytes += entry.file_size();
    }
    return bytes;
  }
};

TEST_CASE_METHOD(Tuning, "a run and its export are the same model to sample and to train from") {
  CHECK(sample("base") == sample("first"));
  CHECK_THAT(read("first/config.yaml"), mentions("momentum: 0.95"));
  const std::string hash = hash_after("tune.yaml --out tuned");
  CHECK(hash_after("tune.yaml model.from=first zero.stage=3 --out second") == hash);
  CHECK(sample("second") == sample("tuned"));
  CHECK(hash_after("tuned/config.yaml") == hash);

  write("cache/models--org--tiny/refs/main", "abc");
  output("export tuned cache/models--org--tiny/snapshots/abc");
  fs::remove_all(path() / "base");
  CHECK(sample("org/tiny") == sample("tuned"));
  CHECK(sample("org/tiny") != sample("first"));
}

TEST_CASE_METHOD(Tuning, "an adapter run leaves out its base, and notices when that changes") {
  const std::string lora = "tune.yaml model.lora.rank=1 model.lora.targets=[v_proj,down_proj] ";
  const std::string hash = hash_after(lora + "--out whole");
  CHECK(bytes_in("whole/checkpoints") < bytes_in("base") / 4);
  output("train " + lora + "--out cut --stop-after 2");
  CHECK(hash_after(lora + "--out cut --resume zero.stage=3 recompute=blocks") == hash);
  output("export whole merged");
  output("export whole adapter --adapter");
  const std::string text = sample("whole");
  CHECK(text != sample("base"));
  CHECK(sample("merged") == text);
  for (const char* file : {"vocabulary.json", "tokenizer.json"}) {
    REQUIRE(fs::remove(path() / "adapter" / file));  // PEFT leaves the tokenizer to the base
  }
  CHECK(sample("adapter") == text);

  std::string weights = read("base/model.safetensors");
  weights[weights.size() - 4] ^= 1;
  write("base/model.safetensors", weights);
  check_refused("train " + lora + "--out cut --resume", "base model of the run in cut has changed");
  check_refused("export whole later", "base model has changed");
}

TEST_CASE_METHOD(Tuning, "Muon on adapters resumes under another layout with the same bits") {
  const std::string recipe = "tune.yaml optimizer.type=muon model.lora.rank=2 ";
  output("train " + recipe + "--out cut --stop-after 3 zero.stage=3");
  CHECK(hash_after(recipe + "--out cut --resume zero.stage=1 zero.offload_optimizer=disk") ==
        hash_after(recipe));
}

TEST_CASE_METHOD(Tuning, "a model's tokens keep their meaning, unless the user insists") {
  std::string text = read("text.txt");
  std::ranges::replace(text, 'a', 'A');  // as many characters, with other numbers
  std::ranges::replace(text, 'z', 'a');
  write("other.txt", text);
  check_refused("train tune.yaml data.train=other.txt data.tokenizer=chars",
                R"(token 2 was "a" and is "A")");
  const std::string resume = "train first/config.yaml --out first --resume --accept-changes ";
  const std::string before = read("first/run.json") + read("first/vocabulary.json");
  check_refused(resume + "steps=8 data.train=other.txt", "data.tokenizer=first");
  CHECK(read("first/run.json") + read("first/vocabulary.json") == before);

  output("train base.yaml data.train=other.txt steps=1 --out other");
  const Outcome insisted = run("train tune.yaml data.train=other.txt data.tokenizer=other steps=1");
  CHECK(insisted.status == 0);
  CHECK_THAT(insisted.err, mentions("warning: data.tokenizer is not the model's own"));

  write("fewer.txt", "the lazy dog jumps over the lazy fox\n" + std::string(80, 'o'));
  output(resume + "steps=8 data.train=fewer.txt data.tokenizer=first");
  CHECK_THAT(read("first/run.json"), mentions("steps: was 6, is 8"));
}

TEST_CASE_METHOD(Tuning, "a tokenizer that is not supported allows token files, and is exported") {
  output("tokenize base text.txt --out text.bin");
  fs::remove(path() / "base/vocabulary.json");
  write("base/tokenizer.json", R"({"model": {"type": "Unigram"}})");
  check_refused("train tune.yaml", "Unigram");
  output("train tune.yaml data.train=text.bin --out run");
  output("train tune.yaml data.train=text.bin --out run --resume --accept-changes steps=7");
  output("export run tuned");
  CHECK(read("tuned/tokenizer.json") == read("base/tokenizer.json"));
  CHECK(output("eval tuned --data text.bin") == output("eval run --data text.bin"));
  write("base/tokenizer.json", "{");
  check_refused("train tune.yaml data.train=text.bin", "tokenizer.json");
}

TEST_CASE_METHOD(Workspace,
                 "sample --chat gives the answer that a run has learned, and ends there") {
  const std::string row =
      R"({"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "yo"}]})";
  write("chat.jsonl", row + "\n");
  const Outcome trained =
      run("train base.yaml model.type=llama model.context=48 model.dropout=0 data.train=chat.jsonl "
          "data.tokenizer=bytes data.chat_format=zephyr data.validation=0 steps=80 --out run");
  INFO(trained.err);
  CHECK(run("sample run --chat --prompt hi --temperature 0").out == "yo\n");
}

TEST_CASE_METHOD(Tuning, "keys that contradict the model are refused") {
  const std::pair<const char*, const char*> cases[] = {
      {"train tune.yaml model.layers=3", "the model has 2"},
      {"train tune.yaml model.type=gpt2", "the model has llama"},
      {"train tune.yaml model.context=9", "at most 8 tokens"},
      {"train tune.yaml model.from=./absent", "is no folder"},
      {"train tune.yaml model.from=org/absent", "HF_HUB_OFFLINE"},
      {"train tune.yaml model.freeze=layers.7", "matches no parameter"},
      {"train tune.yaml model.freeze=*", "nothing to train"},
      {"train tune.yaml model.lora.alpha=4", "model.lora.rank"},
      {"train tune.yaml model.lora.rank=2 model.lora.targets=c_attn", "matches no Linear"},
      {"train base.yaml model.kv_heads=1", "gpt2 has no grouped queries"},
      {"train base.yaml model.type=lama", "Did you mean llama?"},
      {"train base.yaml model.type=llama model.heads=16", "make that even"},
      {"export first base", "never overwrites"},
      {"export first other --adapter", "has no adapter"}};
  for (const auto& [arguments, message] : cases) check_refused(arguments, message);
}

}  // namespace
}  // namespace lockstep::testing::fine_tuning_test
