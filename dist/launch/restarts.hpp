// Starting a failed job again. JobOptions::restarts has the rules.
#pragma once

#include <optional>

#include "dist/failure.hpp"

namespace lockstep::dist {

/// Has the note for the ranks of a job that is started again.
constexpr const char* kRestartVariable = "LOCKSTEP_RESTART";

/// How one start of a job's ranks went.
struct Attempt {
  Failure outcome;
  bool can_be_retried = false;
  int64_t step = 0;  // the last that was begun; 0 for none
  std::optional<std::string> note;
};

/// Starts the ranks on this host until they end well, or no restart is left or would help. Returns
/// the job's status, having printed the first cause of each failure.
int start_ranks(int argc, char** argv, const JobOptions& options);

// In a rank. They do nothing unless a starter made its process.

void report_step(int64_t step);
/// For the ranks of the next start, such as where the run's folder is.
void leave_note_for_restart(const std::string& note);
std::optional<std::string> note_from_earlier_start();

}  // namespace lockstep::dist
