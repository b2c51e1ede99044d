// Doubles of the CUDA runtime's streams and events. Work runs only when the host waits for it, and
// then only what the wait covers. So a missing event gives a wrong result in one of the two orders.
#include <atomic>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "tests/cuda/emulation/device.hpp"

namespace lockstep::emulation {
namespace {

struct Queue;

// The moment when a queue has finished so many items.
struct Point {
  std::shared_ptr<Queue> queue;
  uint64_t count = 0;
};

struct Item {
  Point awaited;
  std::function<void()> work;
  std::function<bool()> ready;
};

struct Queue {
  std::deque<Item> items;
  uint64_t finished = 0;
};

std::recursive_mutex mutex;
auto& queues = *new std::set<std::shared_ptr<Queue>>;
std::atomic<int64_t> host_waits = 0;

// False if it came to an item that is not ready.
bool advance(const Point& point, bool reversed, std::optional<DeviceAccess>& access) {
  if (!point.queue) return true;
  Queue& queue = *point.queue;
  for (uint64_t i = point.count; reversed && i > queue.finished; --i) {
    const Point awaited = queue.items[i - 1 - queue.finished].awaited;
    advance(awaited, reversed, access);
  }
  while (queue.finished < point.count) {
    const Item& item = queue.items.front();
    if (!advance(item.awaited, reversed, access)) return false;
    if (item.work && !access) access.emplace();
    if (item.ready && !item.ready()) return false;
    if (item.work) item.work();
    queue.items.pop_front();
    ++queue.finished;
  }
  return true;
}

bool try_to_reach(const Point& point) {
  const std::lock_guard lock(mutex);
  std::optional<DeviceAccess> access;
  return advance(point, is_reversed(), access);
}

void reach(const Point& point) {
  while (!try_to_reach(point)) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

}  // namespace
}  // namespace lockstep::emulation

using namespace lockstep::emulation;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
struct CUstream_st {
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
};
struct CUevent_st {
  Point point;
};

namespace {

Point end_of(const std::shared_ptr<Queue>& queue) {
  const std::lock_guard lock(mutex);
  return {queue, queue->finished + queue->items.size()};
}

void push(cudaStream_t stream, Item item) {
  require(stream != nullptr, "the default stream is not ordered with ours");
  const std::lock_guard lock(mutex);
  stream->queue->items.push_back(std::move(item));
}

}  // namespace

bool lockstep::emulation::is_reversed() {
  const char* order = std::getenv("LOCKSTEP_EMULATION_ORDER");
  return order != nullptr && std::strcmp(order, "reversed") == 0;
}

void lockstep::emulation::queue(cudaStream_t stream, std::function<void()> work,
                                std::function<bool()> ready) {
  push(stream, {{}, std::move(work), std::move(ready)});
}

void lockstep::emulation::hurry(cudaStream_t stream) { reach(end_of(stream->queue)); }

/// For tests: how often the host has waited for a stream.
extern "C" int64_t lockstep_emulated_host_waits() { return host_waits; }

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -1;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  *stream = new CUstream_st;
  const std::lock_guard lock(mutex);
  queues.insert((*stream)->queue);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  reach(end_of(stream->queue));
  const std::lock_guard lock(mutex);
  queues.erase(stream->queue);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ++host_waits;
  reach(end_of(stream->queue));
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  std::vector<Point> ends;
  {
    const std::lock_guard lock(mutex);
    for (const auto& queue : queues) ends.push_back(end_of(queue));
  }
  for (const Point& end : ends) reach(end);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  require(event->point.queue != nullptr, "a stream waits for an event that was never recorded");
  push(stream, {event->point});
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->point = end_of(stream->queue);
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  reach(event->point);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return try_to_reach(event->point) ? cudaSuccess : cudaErrorNotReady;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
