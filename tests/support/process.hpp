#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "tests/support/paths.hpp"

namespace lockstep::testing {

/// A program that a test runs. Its output is kept, and it is killed if the test leaves it running.
class Process {
 public:
  /// The program is looked for in PATH. Use `env` to set variables.
  explicit Process(std::vector<std::string> command);
  ~Process();

  pid_t id() const { return id_; }
  void signal(int number) const;
  /// The exit status, or 128 plus the signal. Throws if the program hangs.
  int wait();
  std::string out() const { return read_whole_file(folder_.path() / "out"); }
  std::string err() const { return read_whole_file(folder_.path() / "err"); }

 private:
  ScratchDir folder_;
  pid_t id_ = 0;
};

/// Polls until `condition` holds. False if it still does not after minutes.
bool eventually(const std::function<bool()>& condition);

}  // namespace lockstep::testing
