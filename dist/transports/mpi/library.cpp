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

}  // namespace

bool built_with_mpi() { return !std::string_view(MPI_MODULE).empty(); }

Mpi& join_mpi() {
#ifdef __SANITIZE_ADDRESS__
  __lsan_do_leak_check();  // now instead of at the exit, since MPI leaks
#endif
  // Some containers forbid the call, and Open MPI would then complain of every message.
  if (!can_copy_between_processes()) setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", 0);

  // MPI's own plug-ins look for its symbols in the global scope.
  std::string why;
  void* entry = load_module(beside_library(MPI_MODULE), "lockstep_join_mpi", true, why);
  if (entry == nullptr) {
    fail("cannot load MPI: {}. Install the MPI that Lockstep was built with", why);
  }
  return *reinterpret_cast<decltype(&lockstep_join_mpi)>(entry)();
}

std::string mpi_launcher() {
  const char* chosen = std::getenv("LOCKSTEP_MPIEXEC");
  return chosen != nullptr ? chosen : MPI_LAUNCHER;
}

}  // namespace lockstep::dist

std::string lockstep::describe_mpi() {
  if (!dist::built_with_mpi()) return "not in this build, so a job has one process";
  std::string why;
  if (load_module(beside_library(MPI_MODULE), "lockstep_join_mpi", true, why) == nullptr) {
    return "does not load: " + why;
  }
  return "loads; --ranks starts " + dist::mpi_launcher();
}
