#include "models/note.hpp"

#include <mutex>
#include <set>

#include "runtime/fail.hpp"
#include "runtime/messages.hpp"

namespace lockstep {

void note(const std::string& text) {
  static std::mutex mutex;
  static std::set<std::string> told;
  const std::scoped_lock lock(mutex);
  if (told.insert(text).second) print_message("note: {}\n", text);
}

}  // namespace lockstep
