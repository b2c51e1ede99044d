#pragma once

#include "dist/transports/mpi/library.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/process.hpp"
#include "tests/support/skip.hpp"

namespace lockstep::testing {

using Command = std::vector<std::string>;

inline Command operator+(Command front, const Command& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

/// `--ranks` needs no MPI. But sanitized processes are slow, so there thread ranks stand in.
inline bool tests_processes() { return !is_sanitized(); }
inline constexpr const char* kNoProcesses = "sanitizer builds test ranks as threads";

inline void need_mpi() {
#ifdef __SANITIZE_THREAD__
  skip_all("ThreadSanitizer cannot see how MPI orders its work; thread ranks are tested instead");
#endif
  if (!dist::built_with_mpi()) skip_all("this build has no MPI");
}

/// A user's own launch of `ranks` ranks, whoever the user is and however few the cores.
inline Command mpirun(int ranks) {
  return {"env",
          "OMPI_ALLOW_RUN_AS_ROOT=1",
          "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
          "OMPI_MCA_rmaps_base_oversubscribe=1",
          "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
          "OMPI_MCA_odls_base_sigkill_timeout=0",
          "OMPI_MCA_pml=ob1",
          dist::mpi_launcher(),
          "-n",
          std::to_string(ranks)};
}

}  // namespace lockstep::testing
