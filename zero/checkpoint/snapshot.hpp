#pragma once

#include <memory>
#include <string_view>

namespace lockstep::zero {

/// The bytes of a file that wait in memory to be written.
class Snapshot {
 public:
  /// Null unless the host can well spare so much for each of its ranks.
  static std::unique_ptr<Snapshot> if_memory_allows(int64_t bytes);
  ~Snapshot();
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  void append(const void* from, int64_t bytes);
  std::string_view bytes() const { return {memory_, static_cast<size_t>(size_)}; }

 private:
  Snapshot(char* memory, int64_t capacity) : memory_(memory), capacity_(capacity) {}

  char* memory_;
  int64_t capacity_;
  int64_t size_ = 0;
};

}  // namespace lockstep::zero
