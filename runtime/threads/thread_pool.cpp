#include "runtime/threads/thread_pool.hpp"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <system_error>

#include "runtime/fail.hpp"
#include "runtime/scoped_value.hpp"

namespace lockstep {
namespace {

thread_local bool in_part = false;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Waking a sleeping thread costs more than many kernels take, so waits spin first.
template <class Condition>
bool spin_until(const Condition& done) {
  constexpr auto kSpinTime = std::chrono::microseconds(300);
  const auto spin = [&] {
    for (int i = 0; i < 256; ++i) {
      if (done()) return true;
      relax();
    }
    return false;
  };
  if (spin()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (std::chrono::steady_clock::now() < deadline) {
    if (spin()) return true;
  }
  return false;
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  for (int part = 1; part < threads; ++part) {
    Worker& worker = *workers_.emplace_back(std::make_unique<Worker>());
    try {
      worker.thread = std::thread([this, &worker, part] { serve(worker, part); });
    } catch (const std::system_error& error) {
      workers_.pop_back();
      stop();
      fail("the system gave only {} of {} threads ({}); ask for fewer", part, threads,
           error.what());
    }
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  for (auto& worker : workers_) {
    worker->state = kStop;
    worker->state.notify_all();
    worker->thread.join();
  }
}

bool ThreadPool::inside_part() { return in_part; }

void ThreadPool::serve(Worker& worker, int part) {
  for (;;) {
    int state = kIdle;
    const auto called = [&] {
      state = worker.state.load(std::memory_order_acquire);
      return state == kOffered || state == kStop;
    };
    if (!spin_until(called)) worker.state.wait(state);
    if (state == kStop) return;
    try_run(worker, part);
  }
}

bool ThreadPool::try_run(Worker& worker, int part) {
  int offered = kOffered;
  if (!worker.state.compare_exchange_strong(offered, kTaken)) return false;
  run_part(part);
  worker.state = kIdle;
  worker.state.notify_all();
  return true;
}

void ThreadPool::run_part(int part) noexcept {
  const ScopedValue inside(in_part, true);
  try {
    (*work_)(part);
  } catch (...) {
    const std::lock_guard lock(error_mutex_);
    if (!error_) error_ = std::current_exception();
  }
}

void ThreadPool::run(int parts, FunctionRef<void(int)> work) {
  work_ = &work;
  for (int part = 1; part < parts; ++part) {
    workers_[part - 1]->state = kOffered;
    workers_[part - 1]->state.notify_all();
  }
  run_part(0);
  for (int part = 1; part < parts; ++part) try_run(*workers_[part - 1], part);
  for (int part = 1; part < parts; ++part) {
    std::atomic<int>& state = workers_[part - 1]->state;
    while (!spin_until([&] { return state.load(std::memory_order_acquire) == kIdle; })) {
      state.wait(kTaken);
    }
  }
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

int available_cores() {
  cpu_set_t mask;
  int64_t cores = sched_getaffinity(0, sizeof mask, &mask) == 0
                      ? CPU_COUNT(&mask)
                      : static_cast<int>(std::thread::hardware_concurrency());
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, (quota + period - 1) / period);
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

}  // namespace lockstep
