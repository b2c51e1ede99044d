#pragma once

#include <sys/types.h>

#include "apps/objectives/rewards.hpp"

namespace lockstep::apps {

/// A child process that reads a line of JSON for each completion, and answers with a number on a
/// line. It is started without a shell at the first request, and lives as long as this object.
class RewardProgram : public Reward {
 public:
  RewardProgram(std::vector<std::string> command, double timeout_seconds)
      : command_(std::move(command)), timeout_seconds_(timeout_seconds) {}
  ~RewardProgram() override { end(); }
  RewardProgram(const RewardProgram&) = delete;
  RewardProgram& operator=(const RewardProgram&) = delete;

  /// Throws if the program ends, stalls, or answers with anything but one number for each.
  std::vector<double> score(const std::vector<RewardRequest>& requests) override;

 private:
  void start();
  /// Closes its input, gives it a moment, and kills it. Returns how it ended.
  std::string end();
  /// False once its output has ended.
  bool receive();
  std::optional<double> take_answer(const RewardRequest& request);
  [[noreturn]] void give_up(const std::string& problem);

  std::vector<std::string> command_;
  double timeout_seconds_;
  pid_t child_ = 0;
  int input_ = -1;   // its standard input
  int output_ = -1;  // its standard output
  std::string received_;
};

/// Whether a path or a name on PATH is that of a program.
bool can_be_started(const std::string& program);

}  // namespace lockstep::apps
