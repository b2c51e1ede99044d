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
  Part& part() {
    static const size_t slot = new_slot();
    if (slot >= slots_.size() || slots_[slot] == nullptr) {
      adopt(slot, new Part(), [](void* part) { delete static_cast<Part*>(part); });
    }
    return *static_cast<Part*>(slots_[slot]);
  }

  Device default_device = Device::cpu;
  Label label;
  RandomState random;
  uint64_t storages_made = 0;

 private:
  struct Made {
    size_t slot;
    void (*destroy)(void*);
  };

  Context() = default;
  ~Context();

  static Context& make_current();
  static size_t new_slot();
  void adopt(size_t slot, void* part, void (*destroy)(void*));

  static thread_local constinit Context* current_;

  std::vector<void*> slots_;
  std::vector<Made> made_;  // in the order of making
};

/// The calling rank's one `Part`. Use it in place of a thread_local variable.
template <class Part>
Part& rank_local() {
  return Context::current().part<Part>();
}

}  // namespace lockstep
