// Starting a failed job again. JobOptions::restarts has the rules.
#pragma once

#include <memory>
#include <optional>

#include "dist/failure.hpp"
#include "runtime/io/held_folder.hpp"

namespace lockstep::dist {

/// Has the folder for the ranks of a job that is started again.
constexpr const char* kRestartVariable = "LOCKSTEP_RESTART";

/// How one start of a job's ranks went.
struct Attempt {
  Failure outcome;
  bool can_be_retried = false;
  int64_t step = 0;  // the last that was begun; 0 for none
  std::shared_ptr<HeldFolder> folder;
};

/// Starts the ranks on this host until they end well, or no restart is left or would help. Returns
/// the job's status, having printed the first cause of each failure.
int start_ranks(int argc, char** argv, const JobOptions& options);

// In a rank. They do nothing unless a starter made its process.

void report_step(int64_t step);
/// The ranks of the next start learn where this folder is by then.
void hold_folder_for_restart(const std::string& path);
/// It serves before run_job too.
std::optional<std::string> folder_of_earlier_start();

}  // namespace lockstep::dist
