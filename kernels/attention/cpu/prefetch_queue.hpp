#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep::kernels {

/// Strided rows that a kernel will need soon. The hardware does not foresee them, and fetching them
/// all at once would stall, so the kernel asks for a few between its runs of arithmetic.
class PrefetchQueue {
 public:
  static constexpr int kCapacity = 8;

  void clear() { next_ = count_ = 0; }

  /// At most kCapacity times after clear().
  void add(const void* first, int64_t rows, int64_t row_bytes, int64_t stride_bytes) {
    if (rows <= 0) return;
    runs_[count_++] = {static_cast<const std::byte*>(first), 0, rows, row_bytes, stride_bytes};
  }

  void fetch_some() {
    if (next_ == count_) return;
    Run& run = runs_[next_];
    for (int64_t bytes = 0; bytes < kBytesAtOnce && run.done < run.rows; bytes += run.row_bytes) {
      const std::byte* row = run.first + run.done++ * run.stride_bytes;
      for (int64_t i = 0; i < run.row_bytes; i += kLine) __builtin_prefetch(row + i);
    }
    if (run.done == run.rows) ++next_;
  }

 private:
  static constexpr int64_t kLine = 64;
  static constexpr int64_t kBytesAtOnce = 22 * kLine;

  struct Run {
    const std::byte* first;
    int64_t done, rows, row_bytes, stride_bytes;
  };

  Run runs_[kCapacity];
  int next_ = 0;
  int count_ = 0;
};

}  // namespace lockstep::kernels
