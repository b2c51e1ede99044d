// Failing disks and damaged files.
#pragma once

#include <atomic>
#include <cerrno>
#include <fstream>
#include <vector>

#include "runtime/io/file.hpp"
#include "runtime/philox.hpp"
#include "tests/support/paths.hpp"

namespace lockstep::testing {

/// A disk on which change number `first` fails, counted from 0 over all threads that use it. If it
/// `stays_broken` all later ones fail too, which leaves the files as a crash would.
class FailingDisk {
 public:
  FailingDisk(int first, bool stays_broken) : first_(first), stays_broken_(stays_broken) {}

  FileHook hook() {
    return [this](FileChange, const std::string&) {
      const int number = changes_++;
      return number == first_ || (stays_broken_ && number > first_) ? ENOSPC : 0;
    };
  }
  bool has_failed() const { return changes_ > first_; }

 private:
  int first_;
  bool stays_broken_;
  std::atomic<int> changes_ = 0;
};

/// Seeded draws for fuzzing.
class Dice {
 public:
  explicit Dice(uint64_t seed) : seed_(seed) {}
  int64_t below(size_t count) { return static_cast<int64_t>(mix(seed_, draws_++) % count); }

 private:
  uint64_t seed_;
  uint64_t draws_ = 0;
};

/// JSON text with one random change. Most leave the syntax whole, to reach the checks behind it.
inline std::string mutated(std::string text, Dice& dice) {
  const std::vector<std::string> values = {"0",
                                           "1",
                                           "2",
                                           "7",
                                           "-1",
                                           "1.5",
                                           "1e30",
                                           "4294967296",
                                           "4611686018427387904",
                                           "9223372036854775807",
                                           "18446744073709551615",
                                           "null",
                                           "[]",
                                           "{}",
                                           "[0,0]",
                                           "\"\"",
                                           "\"F16\"",
                                           "\"I64\"",
                                           "\"U8\"",
                                           "\"checksums\"",
                                           "\"../x.safetensors\""};
  const size_t at = dice.below(text.size());
  const int64_t kind = dice.below(8);
  if (kind == 0) return text.erase(at, 1 + dice.below(40));
  if (kind == 1) return text.insert(at, text.substr(dice.below(text.size()), dice.below(40)));
  if (kind == 2) return text.replace(at, 1, 1, static_cast<char>(dice.below(256)));
  const size_t mark = text.find_first_of(":[,", at);
  const size_t begin = mark == std::string::npos ? mark : text.find_first_not_of("[ ", mark + 1);
  if (begin == std::string::npos) return text;
  return text.replace(begin, text.find_first_of(",]}:", begin) - begin,
                      values[dice.below(values.size())]);
}

inline void overwrite(const std::filesystem::path& path, const std::string& content) {
  std::filesystem::remove(path);  // ext4 flushes a file that is truncated and written again
  std::ofstream(path, std::ios::binary) << content;
}

/// A negative `position` counts from the end.
inline void flip_bit(const std::filesystem::path& path, int64_t position) {
  std::string content = read_whole_file(path);
  content.at(position < 0 ? content.size() + position : position) ^= 1;
  overwrite(path, content);
}

}  // namespace lockstep::testing
