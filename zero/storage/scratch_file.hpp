#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace lockstep::zero {

/// A file for offloaded state. It has no name, so it vanishes however the process ends. The
/// system's cache does the reading ahead and the writing behind.
class ScratchFile {
 public:
  explicit ScratchFile(std::string folder);
  /// For the meta device: it only counts.
  ScratchFile() = default;
  ~ScratchFile();
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;

  /// Reserves disk space, so that a full disk shows here and not halfway through an update.
  int64_t allocate(int64_t bytes);
  void free(int64_t offset, int64_t bytes) { free_extents_.emplace(bytes, offset); }

  int64_t size() const { return size_; }

  void read(int64_t offset, void* to, int64_t bytes) const;
  void write(int64_t offset, const void* from, int64_t bytes) const;
  void read_ahead(int64_t offset, int64_t bytes) const;

 private:
  [[noreturn]] void fail_to(const char* action, int error) const;

  std::string folder_;
  int descriptor_ = -1;
  int64_t size_ = 0;
  std::multimap<int64_t, int64_t> free_extents_;  // by size: the same sizes come back every step
};

}  // namespace lockstep::zero
