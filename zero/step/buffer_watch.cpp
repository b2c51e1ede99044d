#include "zero/step/buffer_watch.hpp"

#include <utility>

#include "autograd/tape/arrays.hpp"
#include "runtime/context.hpp"
#include "runtime/messages.hpp"

namespace lockstep::zero {

BufferWatch::BufferWatch(const std::vector<Accumulation*>& engines) {
  for (const Accumulation* engine : engines) {
    for (const NamedTensor& buffer : engine->model().buffers()) {
      versions_.emplace_back(buffer, array_of(buffer.tensor).storage->version);
    }
  }
}

std::string BufferWatch::changed() const {
  for (const auto& [buffer, version] : versions_) {
    if (array_of(buffer.tensor).storage->version != version) return buffer.name;
  }
  return "";
}

void report_changed_buffer(const std::string& name, int ranks) {
  const std::string message = fmt::format(
      "the buffer '{}' was changed inside the loop over micro-batches, so with several ranks each "
      "would keep its own. Use update_running_average(), or change it outside the loop",
      name);
  if (ranks > 1) throw Error(message);
  struct Warned {
    bool once = false;
  };
  if (!std::exchange(rank_local<Warned>().once, true)) print_message("warning: {}\n", message);
}

}  // namespace lockstep::zero
