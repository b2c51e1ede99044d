#include "zero/step/buffer_watch.hpp"

#include <algorithm>
#include <utility>

#include "autograd/tape/arrays.hpp"
#include "runtime/context.hpp"
#include "runtime/messages.hpp"

namespace lockstep::zero {

BufferWatch::BufferWatch(const std::vector<Accumulation*>& engines) {
  for (const Accumulation* engine : engines) {
    for (const NamedTensor& buffer : engine->model().buffers()) {
      const Storage& storage = *array_of(buffer.tensor).storage;
      watched_.push_back({buffer, storage.serial, storage.version});
    }
  }
}

std::string BufferWatch::changed() const {
  for (const auto& [buffer, storage, version] : watched_) {
    if (array_of(buffer.tensor).storage->version != version) return buffer.name;
  }
  return "";
}

bool BufferWatch::is_substituted(const Tensor& buffer) const {
  return std::ranges::any_of(watched_, [&](const Watched& each) {
    return each.buffer.tensor.is_same(buffer) && each.storage != array_of(buffer).storage->serial;
  });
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
