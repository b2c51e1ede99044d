#pragma once

#include <functional>
#include <string>
#include <vector>

namespace lockstep::zero {

/// Every rank does its own `work`, and gets the results of all. If any throws, all throw that
/// message (of the lowest such rank), as InputError or OutOfMemory if it was one, and stay in step.
std::vector<std::string> together(const std::string& purpose,
                                  const std::function<std::string()>& work);

/// The same for work that only rank 0 does.
std::string on_first_rank(const std::string& purpose, const std::function<std::string()>& work);

}  // namespace lockstep::zero
