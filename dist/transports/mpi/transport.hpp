#pragma once

#include "dist/transport.hpp"
#include "dist/transports/mpi/session.hpp"

namespace lockstep::dist {

/// Ranks in processes, on one host or many. Bytes on a GPU pass through host memory.
std::unique_ptr<Transport> make_mpi_transport(std::shared_ptr<MpiSession> session);

}  // namespace lockstep::dist
