#include "dist/launch/launcher.hpp"

#include <fcntl.h>
#include <sys/prctl.h>

#include <climits>
#include <csignal>
#include <cstdlib>
#include <vector>

#include "dist/launch/descriptor.hpp"
#include "dist/launch/own_launcher.hpp"
#include "dist/launch/starter_socket.hpp"
#include "runtime/messages.hpp"

namespace lockstep::dist {
namespace {

// Settings for a job on one host, unless the user has made them. Open MPI 5's launcher reads
// those named PRTE, and MPICH's those named HYDRA.
constexpr std::pair<const char*, const char*> kSettings[] = {
    // As root and with more ranks than cores. The ranks bind themselves.
    {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
    {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
    {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
    {"OMPI_MCA_hwloc_base_binding_policy", "none"},
    {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
    {"PRTE_MCA_hwloc_default_binding_policy", "none"},
    // Here, even inside a batch job, and with no need of ssh.
    {"OMPI_MCA_ras", "^slurm,gridengine"},
    {"OMPI_MCA_plm", "isolated"},
    {"PRTE_MCA_ras", "^slurm,gridengine,pbs,lsf"},
    {"PRTE_MCA_plm", "ssh"},  // which starts the ranks of this host directly
    {"HYDRA_RMK", "user"},
    {"HYDRA_LAUNCHER", "fork"},
    // Shared memory alone: probing for networks and displays takes time and memory.
    {"OMPI_MCA_pml", "ob1"},
    {"OMPI_MCA_btl", "self,vader"},
    {"HWLOC_COMPONENTS", "-gl,-opencl"},
    // The transport decides when to yield, and the starter how long ranks may take to end.
    {"OMPI_MCA_mpi_yield_when_idle", "0"},
    {"OMPI_MCA_odls_base_sigkill_timeout", "0"},
};

std::optional<Launch> launch_in(const char* rank_variable, const char* size_variable) {
  const char* rank = std::getenv(rank_variable);
  const char* size = std::getenv(size_variable);
  if (rank == nullptr || size == nullptr || std::atoi(size) < 1) return std::nullopt;
  return Launch{std::atoi(rank), std::atoi(size)};
}

std::string quoted(std::string_view word) {
  std::string text = "'";
  for (const char letter : word) text += letter == '\'' ? "'\\''" : std::string(1, letter);
  return text + "'";
}

std::vector<std::string> own_command(int argc, char** argv) {
  char program[PATH_MAX];
  const auto length = static_cast<int>(readlink("/proc/self/exe", program, sizeof program));
  std::vector<std::string> command{
      {program, static_cast<size_t>(checked(length, "find this program"))}};
  for (int i = 1; i < argc; ++i) command.emplace_back(argv[i]);
  return command;
}

// They travel in the environment, since launchers take words such as ":" for their own.
std::string shell_words(const std::vector<std::string>& command) {
  std::string line;
  for (const std::string& word : command) line += quoted(word) + " ";
  return line;
}

std::vector<std::string> environment_for(const std::string& command,
                                         std::vector<std::string> variables) {
  variables.push_back("LOCKSTEP_COMMAND=" + command);
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view text = *variable;
    // A Slurm step of one task has a place in its own job, which the ranks must not inherit.
    const bool is_place = text.starts_with("PMI_") || text.starts_with("SLURM_STEP") ||
                          (text.starts_with("PMIX_") && !text.starts_with("PMIX_MCA_"));
    if (!is_place && !text.starts_with("LOCKSTEP_COMMAND=") &&
        !text.starts_with("LOCKSTEP_RESTART="))
      variables.emplace_back(text);
  }
  for (const auto& [name, value] : kSettings) {
    if (std::getenv(name) == nullptr) variables.push_back(fmt::format("{}={}", name, value));
  }
  return variables;
}

}  // namespace

std::optional<Launch> find_launch() {
  if (const auto launch = launch_in(kOwnRankVariable, kOwnSizeVariable)) return launch;
  if (const auto launch = launch_in("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")) return launch;
  const auto step = launch_in("SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
  const auto other = launch_in("PMI_RANK", "PMI_SIZE");
  const auto launch = other ? other : step;
  // A step of one task, such as an interactive shell, may start ranks of its own.
  if (step && launch->size == 1) return std::nullopt;
  if (launch) return launch;
  if (const auto torch = launch_in("RANK", "WORLD_SIZE"); torch && torch->size > 1) {
    fail<InputError>(
        "RANK and WORLD_SIZE say that torchrun or the like started this process, and each of its "
        "{} would train alone. Start it once with --ranks, or with mpirun or srun. If this process "
        "is meant to be alone, unset WORLD_SIZE",
        torch->size);
  }
  for (const char* name : {"PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID"}) {
    if (const char* rank = std::getenv(name)) return Launch{std::atoi(rank), 0};
  }
  return std::nullopt;
}

pid_t start_launcher(int argc, char** argv, int ranks,
                     const std::vector<std::string>& own_variables, int log) {
  const std::vector<std::string> command = own_command(argc, argv);
  const std::vector<std::string> words{mpi_launcher(), "-n", std::to_string(ranks),
                                       "/bin/sh",      "-c", "eval \"exec $LOCKSTEP_COMMAND\""};
  const bool uses_mpi = starts_ranks_with_mpi();
  if (uses_mpi && access(words[0].c_str(), X_OK) != 0) {
    fail<InputError>(
        "cannot start {} ranks: there is no launcher at '{}'. Install MPI (openmpi-bin on Debian), "
        "or set LOCKSTEP_MPIEXEC to the path of its mpiexec",
        ranks, words[0]);
  }
  const std::vector<std::string> environment = environment_for(shell_words(command), own_variables);
  const Descriptor nothing(checked(open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null"));

  const pid_t starter = getpid();
  const pid_t launcher = checked(fork(), "start the launcher");
  if (launcher != 0) return launcher;
  // A service manager signals all processes, and the launcher would kill the ranks as they save.
  sigset_t stops;
  sigemptyset(&stops);
  for (const int signal : {SIGINT, SIGTERM}) sigaddset(&stops, signal);
  sigprocmask(SIG_BLOCK, &stops, nullptr);
  std::signal(SIGHUP, SIG_DFL);
  prctl(PR_SET_PDEATHSIG, SIGHUP);
  setpgid(0, 0);
  dup2(nothing.get(), STDIN_FILENO);
  dup2(log, STDOUT_FILENO);
  dup2(log, STDERR_FILENO);
  if (getppid() != starter) _exit(kRunFailed);
  try {
    if (!uses_mpi) _exit(launch_with_sockets(ranks, command, environment));
    replace_process(words, environment);
  } catch (const std::exception& error) {
    print_message("{}\n", error.what());
  }
  _exit(kRunFailed);
}

}  // namespace lockstep::dist
