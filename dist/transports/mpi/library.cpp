#include "dist/transports/mpi/library.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <cstdlib>

#include "lockstep/dist/mpi.hpp"
#include "runtime/fail.hpp"
#include "runtime/modules.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#ifndef MPI_MODULE
#define MPI_MODULE ""
#define MPI_LAUNCHER ""
#endif

namespace lockstep::dist {
namespace {

bool can_copy_between_processes() {
  char from = 0;
  char to = 0;
  const iovec remote{&from, 1};
  const iovec local{&to, 1};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == 1;
}

// MPI's own plug-ins look for its symbols in the global scope.
void* load_mpi(std::string& why) {
  if (built_with_mpi())
    return load_module(beside_library(MPI_MODULE), "lockstep_join_mpi", true, why);
  why = "it is not in this build";
  return nullptr;
}

}  // namespace

bool built_with_mpi() { return !std::string_view(MPI_MODULE).empty(); }

bool starts_ranks_with_mpi() {
  if (const char* chosen = std::getenv("LOCKSTEP_MPIEXEC"))
    return chosen != std::string_view("none");
  std::string why;
  return access(MPI_LAUNCHER, X_OK) == 0 && load_mpi(why) != nullptr;
}

Mpi& join_mpi() {
#ifdef __SANITIZE_ADDRESS__
  __lsan_do_leak_check();  // now instead of at the exit, since MPI leaks
#endif
  // Some containers forbid the call, and Open MPI would then complain of every message.
  if (!can_copy_between_processes()) setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", 0);

  std::string why;
  void* entry = load_mpi(why);
  if (entry == nullptr) {
    fail<InputError>(
        "cannot load MPI: {}. Under mpirun or srun, Lockstep needs the MPI that it was built with. "
        "On one host, use --ranks instead",
        why);
  }
  return *reinterpret_cast<decltype(&lockstep_join_mpi)>(entry)();
}

std::string mpi_launcher() {
  const char* chosen = std::getenv("LOCKSTEP_MPIEXEC");
  return chosen != nullptr ? chosen : MPI_LAUNCHER;
}

}  // namespace lockstep::dist

std::string lockstep::describe_mpi() {
  std::string why;
  const std::string state = dist::load_mpi(why) != nullptr ? "loads" : "does not load: " + why;
  return state + (dist::starts_ranks_with_mpi() ? "; --ranks starts " + dist::mpi_launcher()
                                                : "; --ranks uses local sockets");
}
