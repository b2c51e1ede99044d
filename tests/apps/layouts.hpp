// One recipe, trained by the command under any layout.
#pragma once

#include <nlohmann/json.hpp>
#include <sstream>

#include "tests/dist/launching.hpp"
#include "tests/support/catch.hpp"

namespace lockstep::testing {

/// Each step's loss and gradient norm, then the validation loss and the hash of the weights, when
/// `launcher` runs the recipe with the words `layout`. It has dropout, clipping that acts,
/// shuffling, and a count of micro-batches that few counts of ranks divide.
inline std::vector<std::string> trained_bits(const Command& launcher, const Command& layout,
                                             int expected_ranks) {
  const ScratchDir folder;
  std::string text;
  for (int i = 0; i < 400; ++i) text += std::to_string(i * i) + (i % 7 == 0 ? ".\n" : ", ");
  folder.write("text.txt", text);
  const auto config = folder.write("config.yaml", R"(
seed: 5
steps: 4
device: cpu
model: {type: gpt2, layers: 2, heads: 2, width: 48, context: 24, dropout: 0.1}
data: {train: text.txt, tokenizer: chars, validation: 0.1, shuffle: true}
batch: {global: 12, micro: 2}
optimizer: {type: adamw, lr: 1e-2, weight_decay: 0.1, clip: 0.1}
checkpoint: none
)");
  const auto run = folder.path() / "run";
  Process process(launcher + Command{binary_dir() / "bin/lockstep", "train", config} + layout +
                  Command{"--out", run});
  const int status = process.wait();
  INFO(process.err());
  REQUIRE(status == 0);

  std::vector<std::string> bits;
  std::istringstream metrics(read_whole_file(run / "metrics.jsonl"));
  for (std::string line; std::getline(metrics, line);) {
    const auto step = nlohmann::json::parse(line);
    CHECK(step.at("grad_norm").get<double>() > 0.1);
    bits.push_back(step.at("loss").dump() + " " + step.at("grad_norm").dump());
  }
  CHECK(bits.size() == 4);
  const auto summary = nlohmann::json::parse(read_whole_file(run / "summary.json"));
  CHECK(summary.at("ranks").get<int>() == expected_ranks);
  bits.push_back(summary.at("validation_loss").dump());
  bits.push_back(summary.at("weights_hash"));
  return bits;
}

}  // namespace lockstep::testing
