// Work stealing for matrix products. Cores are seldom equally fast, so a thread that has finished
// its part takes over the last rows of another's.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "kernels/matmul/cpu/gemm_serial.hpp"
#include "kernels/matmul/cpu/gemm_tile.hpp"

namespace lockstep::kernels::cpu {

/// The rows that one thread works on. It passes over them once for each block of `b`.
class alignas(64) StealableRows {
 public:
  /// Rows whose earlier passes are done.
  struct Stolen {
    Gemm product;
    int64_t first_pass;
  };

  /// Only a pass that is a multiple of `period` can change hands: in between, the sums lie in the
  /// thread's own scratch memory.
  void open(const Gemm& product, int64_t passes, int64_t period) {
    const std::lock_guard lock(mutex_);
    product_ = product;
    passes_ = passes;
    period_ = period;
    pass_ = 0;
    claimed_ = product.m;
    is_open_.store(true, std::memory_order_relaxed);
  }

  void close() { is_open_.store(false, std::memory_order_relaxed); }

  /// Keeps the rows before `end` for this pass, and returns how many the thread still has in all.
  int64_t claim(int64_t pass, int64_t end) {
    const std::lock_guard lock(mutex_);
    pass_ = pass;
    claimed_ = end;
    return product_.m;
  }

  /// Takes about half of what is left, if that pays for packing `b` again.
  std::optional<Stolen> steal() {
    if (!is_open_.load(std::memory_order_relaxed)) return std::nullopt;
    const std::lock_guard lock(mutex_);
    const int64_t half = (product_.m + claimed_ / (passes_ - pass_)) / 2;
    const int64_t kept = std::max(claimed_, ceil_div(half, kStripRows) * kStripRows);
    if (pass_ % period_ != 0 || product_.m - kept < kStripRows / 2) return std::nullopt;
    const Stolen stolen{part_of(product_, kept, product_.m - kept, 0, product_.n), pass_};
    product_.m = kept;
    return stolen;
  }

 private:
  std::mutex mutex_;
  std::atomic<bool> is_open_ = false;  // spares a thief the lock
  Gemm product_;
  int64_t passes_ = 1;
  int64_t period_ = 1;
  int64_t pass_ = 0;
  int64_t claimed_ = 0;
};

/// gemm_serial() from `first_pass` on, without the rows that others steal meanwhile.
void gemm_stealable(const Gemm& product, StealableRows& rows, int64_t first_pass);

}  // namespace lockstep::kernels::cpu
