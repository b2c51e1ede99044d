#include "runtime/context.hpp"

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
  while (!destructors_.empty()) {
    const auto destroy_newest = destructors_.back();
    destructors_.pop_back();
    destroy_newest();
  }
}

Device default_device() { return Context::current().default_device; }
void manual_seed(uint64_t seed) { Context::current().random = {.key = seed}; }

}  // namespace lockstep
