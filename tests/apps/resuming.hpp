#pragma once

#include <nlohmann/json.hpp>
#include <sstream>

#include "tests/dist/launching.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"
#include "tests/support/faults.hpp"

namespace lockstep::testing {

/// All of a run's metrics and summary that its recipe fixes.
inline std::vector<std::string> results_of(const Workspace& space, const std::string& run) {
  std::vector<std::string> results;
  std::istringstream metrics(space.read(run + "/metrics.jsonl"));
  for (std::string line; std::getline(metrics, line);) {
    auto record = nlohmann::json::parse(line);
    record.erase("tokens_per_s");
    results.push_back(record.dump());
  }
  const auto summary = nlohmann::json::parse(space.read(run + "/summary.json"));
  for (const char* key : {"steps", "final_loss", "validation_loss", "weights_hash"}) {
    results.push_back(summary.at(key).dump());
  }
  return results;
}

inline Outcome train(const Workspace& space, const std::string& arguments, int status = 0) {
  Outcome outcome = space.run("train base.yaml threads=1 " + arguments);
  INFO(arguments << "\n" << outcome.err);
  REQUIRE(outcome.status == status);
  return outcome;
}

/// Resumes the folder `run` in a run that would go on for hours. What a killed MPI leaves behind
/// goes with the workspace.
inline Command endless_run(const Workspace& space, const std::string& arguments) {
  Command command{"env",
                  "-C",
                  space.path(),
                  "TMPDIR=" + space.path().string(),
                  "OMPI_MCA_btl_vader_backing_directory=" + space.path().string(),
                  binary_dir() / "bin/lockstep"};
  std::istringstream words("train base.yaml steps=100000000 --out run --resume " + arguments);
  for (std::string word; words >> word;) command.push_back(word);
  return command;
}

inline bool has_started(const Process& process) {
  return process.err().find("run folder: ") != std::string::npos;
}

/// As many as asked for, where this build tests processes.
inline std::string ranks_option(int ranks) {
  return " --ranks " + std::to_string(tests_processes() ? ranks : 1);
}

}  // namespace lockstep::testing
