#pragma once

#include "data/jinja/value.hpp"

namespace lockstep::jinja {

/// A method of a string or a dict, bound to it. None of them changes anything.
std::optional<Value> method_of(const Value& subject, const std::string& name);

/// Calls one that must exist.
Value call_method(const Value& subject, const std::string& name, const Arguments& arguments);

}  // namespace lockstep::jinja
