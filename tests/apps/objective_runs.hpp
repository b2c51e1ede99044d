// Runs of the objectives on the models and rows of scripts/fixtures/objectives.py.
#pragma once

#include <sstream>

#include "lockstep/apps/language_modeling.hpp"
#include "runtime/io/json.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"

namespace lockstep::testing {

/// Has run.yaml, which lacks only an objective, and rows.jsonl.
struct ObjectiveRuns : Workspace {
  static constexpr const char* kDpo = "objective=dpo ";
  static constexpr const char* kDistill =
      "objective=distill objective.teacher=@teacher data.columns.completion=chosen ";
  static constexpr const char* kClassify = "objective=classify data.columns.text=prompt ";
  static constexpr const char* kGrpo =
      "objective=grpo objective.group=4 objective.max_new_tokens=6 objective.reward=pattern "
      "objective.pattern=(?i)[a-m] ";

  ObjectiveRuns() {
    std::filesystem::copy(source_dir() / "tests/fixtures/objectives", path(),
                          std::filesystem::copy_options::recursive);
    write(
        "run.yaml",
        "steps: 10\ndevice: cpu\nthreads: 1\nmodel: {from: student}\nbatch: {global: 4, micro: 2}\n"
        "data: {train: rows.jsonl, tokenizer: bytes, shuffle: false, pack: false, cache: none}\n"
        "optimizer: {type: sgd, lr: 0.01}\n");
  }

  /// `keys` are split at spaces, and @ stands for the workspace.
  Config config_with(const std::string& keys) const {
    std::vector<std::string> overrides;
    std::istringstream words(keys);
    for (std::string word; words >> word; overrides.push_back(word)) {
      if (const size_t at = word.find('@'); at != std::string::npos)
        word.replace(at, 1, path().string() + "/");
    }
    return Config(path() / "run.yaml", overrides);
  }

  TrainSummary train(const std::string& out, const std::string& keys, int ranks = 1,
                     TrainOptions options = {}) const {
    options.out = path() / out;
    TrainSummary summary;
    run_ranks_as_threads({.ranks = ranks, .timeout_seconds = 60}, [&] {
      const TrainSummary own = run_training(config_with(keys), language_modeling_task, options);
      if (rank() == 0) summary = own;
    });
    return summary;
  }

  /// Without the speed.
  static std::vector<nlohmann::json> parse_lines(const std::string& text) {
    std::vector<nlohmann::json> lines;
    std::istringstream stream(text);
    for (std::string line; std::getline(stream, line);)
      lines.emplace_back(parse_json(line, "a line")).erase("tokens_per_s");
    return lines;
  }
  std::vector<nlohmann::json> metrics(const std::string& run) const {
    return parse_lines(read(run + "/metrics.jsonl"));
  }
  nlohmann::json from_pytorch(const std::string& name) const {
    return parse_json(read("expected.json"), "expected.json").at(name);
  }
};

}  // namespace lockstep::testing
