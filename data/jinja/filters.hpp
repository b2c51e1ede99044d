#pragma once

#include "data/jinja/value.hpp"

namespace lockstep::jinja {

/// subject | name(arguments)
Value apply_filter(const std::string& name, const Value& subject, const Arguments& arguments);
/// subject is name(arguments)
bool passes_test(const std::string& name, const Value& subject, const Arguments& arguments);

}  // namespace lockstep::jinja
