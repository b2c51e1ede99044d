// In place of mpiexec, Lockstep can start the ranks of one host itself, joined by local sockets.
#pragma once

#include <string>
#include <vector>

#include "dist/transports/mpi/library.hpp"

namespace lockstep::dist {

constexpr const char* kOwnRankVariable = "LOCKSTEP_RANK";
constexpr const char* kOwnSizeVariable = "LOCKSTEP_RANKS";

/// Runs `command` as so many ranks, and ends all once one fails. As launchers do, it returns that
/// one's status, or 128 plus its signal. It is for a process of its own.
int launch_with_sockets(int ranks, const std::vector<std::string>& command,
                        std::vector<std::string> environment);

/// In a rank: joins the job of whichever launcher made this process.
Mpi& join_launched_job(int rank);

/// Returns only if that fails.
void replace_process(std::vector<std::string> command, std::vector<std::string> environment);

}  // namespace lockstep::dist
