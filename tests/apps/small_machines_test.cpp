// model.quantize, optimizer.state, long contexts and GGUF, through the command.
#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"

namespace lockstep::testing::small_machines_test {
namespace {

/// Has a small Llama in `base`, and tune.yaml for LoRA on it in nf4.
struct Quantizing : Workspace {
  Quantizing() {
    expect("train base.yaml model.type=llama data.tokenizer=bytes --out first");
    expect("export first base");
    write("tune.yaml",
          "steps: 4\nmodel: {from: base, quantize: nf4, lora: {rank: 2}}\ndata: {train: text.txt}\n"
          "batch: {global: 4, micro: 2}\noptimizer: {lr: 3e-2, state: int8}\n");
  }

  double loss_of(const std::string& model) const {
    const std::string line = expect("eval " + model + " --data text.txt --json").out;
    return std::stod(line.substr(line.find(':') + 1));
  }
};

TEST_CASE_METHOD(Quantizing,
                 "a run on a quantized base is read back and exported as it was trained") {
  const std::string hash = hash_after("tune.yaml --out run");
  CHECK(hash_after("tune.yaml recompute=blocks zero.offload_activations=disk zero.stage=3 "
                   "zero.offload_params=disk --out lean") == hash);
  CHECK(hash_after("tune.yaml model.ff_piece=3 --out pieces") != hash);

  CHECK_THAT(expect("export run rounded").err, mentions("as nf4 has rounded it"));
  CHECK_THAT(expect("export run original --base original").err, mentions("original"));
  const double trained = loss_of("run");
  CHECK(loss_of("rounded") == Approx(trained).epsilon(1e-5));
  CHECK(loss_of("original") != Approx(trained).epsilon(1e-5));
  CHECK(loss_of("base --quantize nf4") != loss_of("base"));

  expect("export run model.gguf --dtype q8_0");
  CHECK(read("model.gguf").starts_with("GGUF"));
  expect("export run adapter.gguf --adapter");
  CHECK_THAT(read("adapter.gguf"), mentions("attn_q.weight.lora_a"));
  CHECK_THAT(expect("export run model.gguf", 2).err, mentions("never overwrites"));
  CHECK_THAT(expect("export run folder --dtype q8_0", 2).err, mentions(".gguf"));
}

TEST_CASE_METHOD(Quantizing, "a run warns before it rounds a merged adapter away") {
  expect("train tune.yaml steps=1 --out run");
  const std::string again = "train tune.yaml steps=1 model.from=run model.lora.continue=";
  CHECK_THAT(expect(again + "false --out merged").err, mentions("can erase"));
  CHECK_THAT(expect(again + "true --out continued").err, !mentions("can erase"));
}

TEST_CASE_METHOD(Workspace, "a new model's quantized weights are in its checkpoints") {
  expect("train base.yaml model.lora.rank=2 model.quantize=int8 --out run");
  expect("sample run --tokens 5");
  CHECK_THAT(expect("export run folder --base original", 2).err, mentions("holds only"));
  CHECK_THAT(expect("export run model.gguf", 2).err, mentions("chars"));
}

TEST_CASE_METHOD(Workspace, "keys that would save nothing are refused") {
  CHECK_THAT(expect("train base.yaml model.quantize=nf4", 2).err, mentions("model.lora.rank"));
  CHECK_THAT(expect("train base.yaml model.ff_piece=4", 2).err, mentions("gpt2"));
}

}  // namespace
}  // namespace lockstep::testing::small_machines_test
