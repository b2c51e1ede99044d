#pragma once

namespace lockstep::cuda {

/// Whether the GPU runs the kernels that were compiled with Hopper's own instructions.
bool runs_hopper_code();

}  // namespace lockstep::cuda
