#pragma once

#include <string>

namespace lockstep {

/// Whether jobs of several processes can run: MPI's launcher, or what is missing. For people.
std::string describe_mpi();

}  // namespace lockstep
