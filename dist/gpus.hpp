#pragma once

#include <memory>

#include "dist/transport.hpp"

namespace lockstep::dist {

/// Makes a transport that carries device memory on NCCL, and all else on `host`. All ranks call
/// it at once. The CUDA module sets it as it loads.
using ConnectNccl = std::unique_ptr<Transport> (*)(std::shared_ptr<Transport> host,
                                                   double timeout_seconds);
inline ConnectNccl connect_nccl = nullptr;

}  // namespace lockstep::dist
