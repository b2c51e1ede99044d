#pragma once

#include <string>
#include <vector>

#include "tests/support/paths.hpp"

namespace lockstep::testing {

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

/// A scratch folder in which the `lockstep` program runs. It starts with text.txt, and with
/// base.yaml, which trains a very small GPT on it for 6 steps with dropout and validation.
class Workspace : public ScratchDir {
 public:
  Workspace();

  /// `arguments` are split at spaces.
  Outcome run(const std::string& arguments) const;
  Outcome run_words(const std::vector<std::string>& arguments) const;
  /// The same, for a command that must end with this status. It throws its messages otherwise.
  Outcome expect(const std::string& arguments, int status = 0) const;
  /// What a command that must succeed prints.
  std::string output(const std::string& arguments) const { return expect(arguments).out; }
  /// Trains, and returns the end of the last line, which has the weights' hash.
  std::string hash_after(const std::string& arguments) const {
    const std::string line = output("train " + arguments);
    return line.substr(line.find("weights hash"));
  }
  std::string read(const std::string& name) const { return read_whole_file(path() / name); }
};

}  // namespace lockstep::testing
