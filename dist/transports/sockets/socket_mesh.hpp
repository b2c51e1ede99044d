// Where MPI is not installed, the ranks of one host talk over pairs of local sockets.
#pragma once

#include <array>
#include <vector>

#include "dist/transports/mpi/library.hpp"

namespace lockstep::dist {

/// A rank's sockets to one peer. Each tag has its own, so a message that nobody receives yet holds
/// up no other tag's, and needs no buffer.
using PeerSockets = std::array<int, kTags>;

/// `peers` has an entry for each rank, and this rank's own is not used. Only `finalize` blocks.
/// A peer that has died stays silent: it is the starter that ends the job.
Mpi& join_socket_mesh(int rank, const std::vector<PeerSockets>& peers);

}  // namespace lockstep::dist
