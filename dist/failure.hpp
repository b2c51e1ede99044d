// What every kind of job checks and says when it goes wrong.
#pragma once

#include <exception>
#include <string>
#include <vector>

#include "lockstep/dist/job.hpp"

namespace lockstep::dist {

constexpr int kBadInput = 2;
constexpr int kRunFailed = 3;

struct Failure {
  int status = kRunFailed;
  std::string message;
  /// Whether a rank threw it for a cause of its own, and not for another's death or silence.
  bool is_own = false;
};

/// A message that goes to another process is cut to this many bytes.
constexpr size_t kLongestMessage = 32000;

Failure describe(const std::exception_ptr& error);
/// The same, naming `rank` where the error is its own and not the whole job's.
Failure describe(const std::exception_ptr& error, int rank);

/// Writes the message to standard error, after the program's name.
void print(const Failure& failure);

/// Says that rank `waiter` has waited `seconds` for the ranks `silent`.
std::string stall_message(int waiter, std::vector<int> silent, double seconds);

/// Throws InputError for a count or a timeout that no job can have.
void check_options(const JobOptions& options);

}  // namespace lockstep::dist
