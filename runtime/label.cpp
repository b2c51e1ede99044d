#include "runtime/label.hpp"

#include <mutex>
#include <unordered_set>

namespace lockstep {

std::string describe(const char* op, const char* module) {
  const std::string name = *op == '\0' ? "a tensor" : op;
  return *module == '\0' ? name : name + " in module '" + module + "'";
}

const char* intern(std::string_view text) {
  static std::mutex mutex;
  static auto* const texts = new std::unordered_set<std::string>;
  const std::lock_guard lock(mutex);
  return texts->emplace(text).first->c_str();
}

}  // namespace lockstep
