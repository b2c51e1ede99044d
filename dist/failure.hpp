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
};

Failure describe(const std::exception_ptr& error);

/// Says that rank `waiter` has waited `seconds` for the ranks `silent`.
std::string stall_message(int waiter, std::vector<int> silent, double seconds);

/// Throws InputError for a count or a timeout that no job can have.
void check_options(const JobOptions& options);

}  // namespace lockstep::dist
