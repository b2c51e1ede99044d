#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/function_ref.hpp"

namespace lockstep {

/// Workers that spin briefly between kernels and then sleep.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  void run(int parts, FunctionRef<void(int)> work);

  /// Whether the calling thread is inside a part.
  static bool inside_part();

 private:
  enum State : int { kIdle, kOffered, kTaken, kStop };
  struct alignas(64) Worker {
    std::atomic<int> state{kIdle};
    std::thread thread;
  };

  void stop();
  void serve(Worker& worker, int part);
  bool try_run(Worker& worker, int part);
  void run_part(int part) noexcept;

  std::vector<std::unique_ptr<Worker>> workers_;
  const FunctionRef<void(int)>* work_ = nullptr;
  std::mutex error_mutex_;
  std::exception_ptr error_;
};

/// The cores that this process may use, by its affinity mask and its container's quota.
int available_cores();

}  // namespace lockstep
