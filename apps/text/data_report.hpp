#pragma once

#include "apps/text/data.hpp"

namespace lockstep::apps {

/// What `lockstep prepare` prints.
std::string report_on(const TextData& data, int64_t context);

}  // namespace lockstep::apps
