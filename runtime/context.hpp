#pragma once

#include <memory>

#include "runtime/backend.hpp"
#include "runtime/label.hpp"
#include "runtime/random_state.hpp"

namespace lockstep {

class Allocator;
class ThreadPool;

/// A rank's share of the runtime. It belongs to the thread that runs the rank, so ranks can be
/// threads of one process.
class Context {
 public:
  static Context& current();

  Context();
  ~Context();

  const std::shared_ptr<Allocator>& allocator(Device device, Arena arena = Arena::compute);
  Stream& stream(Device device, Lane lane = Lane::compute);
  ThreadPool& thread_pool();
  int threads();
  void set_threads(int count);

  Device default_device = Device::cpu;
  Label label;
  RandomState random;
  uint64_t storages_made = 0;

 private:
  static constexpr int kDevices = 3;

  std::unique_ptr<Stream> streams_[kDevices][3];
  std::shared_ptr<Allocator> allocators_[kDevices][2];
  std::unique_ptr<ThreadPool> thread_pool_;
  int threads_ = 0;
};

}  // namespace lockstep
