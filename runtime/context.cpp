#include "runtime/context.hpp"

#include <atomic>

#include "lockstep/runtime/random.hpp"

namespace lockstep {

thread_local constinit Context* Context::current_ = nullptr;

Context& Context::make_current() {
  struct EndOfThread {
    ~EndOfThread() {
      delete current_;
      current_ = nullptr;  // a static object's destructor may still ask, and gets a fresh one
    }
  };
  current_ = new Context;
  thread_local const EndOfThread end_of_thread;
  return *current_;
}

// A part's destructor may use other parts, and so make one again.
Context::~Context() {
  while (!made_.empty()) {
    const Made newest = made_.back();
    made_.pop_back();
    newest.destroy(slots_[newest.slot]);
    slots_[newest.slot] = nullptr;
  }
}

size_t Context::new_slot() {
  static std::atomic<size_t> slots{0};
  return slots++;
}

void Context::adopt(size_t slot, void* part, void (*destroy)(void*)) {
  if (slot >= slots_.size()) slots_.resize(slot + 1);
  slots_[slot] = part;
  made_.push_back({slot, destroy});
}

Device default_device() { return Context::current().default_device; }
void manual_seed(uint64_t seed) { Context::current().random = {.key = seed}; }

}  // namespace lockstep
