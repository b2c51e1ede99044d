// The launcher is mpiexec, mpirun, srun or Lockstep's own: the program that makes a job's
// processes.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace lockstep::dist {

/// The least time that ranks get to start or to leave, however short the job's timeout.
constexpr double kLeastStartSeconds = 15;

struct Launch {
  int rank;
  int size;  // 0 if only MPI knows
};

/// This process's place in a job, if a launcher made it. InputError for one that has no MPI.
std::optional<Launch> find_launch();

/// Has the launcher run this program `ranks` times on this host. It gets a process group of its
/// own, writes to the descriptor `log`, and is told to end the job when this process dies.
/// `variables` are added to the environment.
pid_t start_launcher(int argc, char** argv, int ranks, const std::vector<std::string>& variables,
                     int log);

}  // namespace lockstep::dist
