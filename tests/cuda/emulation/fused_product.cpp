#include <cstdlib>

namespace lockstep::cuda {

bool has_fused_products() { return std::getenv("LOCKSTEP_EMULATION_REFUSES") == nullptr; }

}  // namespace lockstep::cuda
