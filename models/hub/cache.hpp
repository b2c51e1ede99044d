// The Hugging Face cache, in the layout of its own clients, which can so share it.
#pragma once

#include "lockstep/models/hub.hpp"
#include "models/hub/settings.hpp"

namespace lockstep::hub {

/// The snapshot folder of a model name, with the files asked for.
std::string fetch_model(const Settings& settings, const std::string& name, ModelFiles files);

}  // namespace lockstep::hub
