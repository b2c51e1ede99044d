#include "lockstep/apps/version.hpp"
#include "lockstep/zero/environment.hpp"

namespace lockstep {

const char* version() { return LOCKSTEP_VERSION; }

std::string build_id() { return environment_of(Device::meta).build; }

}  // namespace lockstep
