#include "runtime/context.hpp"

#include "lockstep/runtime/random.hpp"
#include "runtime/allocator.hpp"
#include "runtime/fail.hpp"
#include "runtime/thread_pool.hpp"

namespace lockstep {

Context::Context() = default;
Context::~Context() = default;

Context& Context::current() {
  thread_local Context context;
  return context;
}

const std::shared_ptr<Allocator>& Context::allocator(Device device, Arena arena) {
  auto& allocator = allocators_[static_cast<int>(device)][static_cast<int>(arena)];
  if (!allocator) allocator = std::make_shared<Allocator>(device, arena);
  return allocator;
}

Stream& Context::stream(Device device, Lane lane) {
  auto& stream = streams_[static_cast<int>(device)][static_cast<int>(lane)];
  if (!stream) stream = backend(device).make_stream(lane);
  return *stream;
}

ThreadPool& Context::thread_pool() {
  if (!thread_pool_) thread_pool_ = std::make_unique<ThreadPool>(threads());
  return *thread_pool_;
}

int Context::threads() {
  if (threads_ == 0) threads_ = available_cores();
  return threads_;
}

void Context::set_threads(int count) {
  constexpr int kMostThreads = 1024;
  if (count < 1 || count > kMostThreads) {
    fail<InputError>("the thread count must be from 1 to {}, not {}", kMostThreads, count);
  }
  if (count != threads_) thread_pool_.reset();
  threads_ = count;
}

Device default_device() { return Context::current().default_device; }

void set_default_device(Device device) {
  backend(device);
  Context::current().default_device = device;
}

int num_threads() { return Context::current().threads(); }
void set_num_threads(int count) { Context::current().set_threads(count); }
void manual_seed(uint64_t seed) { Context::current().random = {.key = seed}; }

}  // namespace lockstep
