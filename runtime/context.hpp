#pragma once

#include <vector>

#include "lockstep/runtime/device.hpp"
#include "runtime/label.hpp"
#include "runtime/random_state.hpp"

namespace lockstep {

/// All that a rank has to itself. It belongs to the thread that runs the rank, so ranks can be
/// threads of one process. Other rooms keep their state in it as parts: see rank_local().
class Context {
 public:
  static Context& current() { return current_ != nullptr ? *current_ : make_current(); }

  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  /// Made on first use. Parts end with the thread, the newest first.
  template <class Part>
  static Part& part() {
    return part_<Part> != nullptr ? *part_<Part> : make_part<Part>();
  }

  Device default_device = Device::cpu;
  Label label;
  RandomState random;
  uint64_t storages_made = 0;

 private:
  Context() = default;
  ~Context();

  static Context& make_current();

  template <class Part>
  [[gnu::noinline]] static Part& make_part() {
    Context& context = current();
    part_<Part> = new Part();
    context.destructors_.push_back([] {
      delete part_<Part>;
      part_<Part> = nullptr;
    });
    return *part_<Part>;
  }

  static thread_local constinit Context* current_;
  template <class Part>
  static inline thread_local constinit Part* part_ = nullptr;

  std::vector<void (*)()> destructors_;  // in the order of making
};

/// The calling rank's one `Part`. Use it in place of a thread_local variable.
template <class Part>
Part& rank_local() {
  return Context::part<Part>();
}

}  // namespace lockstep
