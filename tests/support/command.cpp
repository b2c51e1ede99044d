#include "tests/support/command.hpp"

#include <sstream>

#include "tests/support/process.hpp"

namespace lockstep::testing {

Workspace::Workspace() {
  std::string text;
  for (int line = 0; line < 40; ++line) text += "the quick brown fox jumps over the lazy dog\n";
  write("text.txt", text);
  write("base.yaml",
        "steps: 6\n"
        "model: {layers: 2, heads: 2, width: 16, context: 8, dropout: 0.1}\n"
        "data: {train: text.txt, tokenizer: chars, validation: 0.05}\n"
        "batch: {global: 6, micro: 2}\n"
        "optimizer: {lr: 1e-2, weight_decay: 0.1, clip: 1}\n");
}

Outcome Workspace::run(const std::string& arguments) const {
  std::istringstream stream(arguments);
  std::vector<std::string> words;
  for (std::string word; stream >> word;) words.push_back(word);
  return run_words(words);
}

Outcome Workspace::expect(const std::string& arguments, int status) const {
  Outcome outcome = run(arguments);
  if (outcome.status == status) return outcome;
  throw std::runtime_error(arguments + " ended with " + std::to_string(outcome.status) + ":\n" +
                           outcome.err);
}

Outcome Workspace::run_words(const std::vector<std::string>& arguments) const {
  std::vector<std::string> command{
      "env", "-C", path(), "HF_HUB_OFFLINE=1", "HF_HUB_CACHE=cache", binary_dir() / "bin/lockstep"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  Process process(command);
  const int status = process.wait();
  return {status, process.out(), process.err()};
}

}  // namespace lockstep::testing
