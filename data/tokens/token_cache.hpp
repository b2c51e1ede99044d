// Where tokenized data is kept between runs. docs/data.md describes it.
#pragma once

#include <functional>
#include <memory>

#include "data/tokens/byte_store.hpp"

namespace lockstep {

class TokenCache {
 public:
  using Stores = std::vector<std::shared_ptr<ByteStore>>;
  struct Entry {
    Stores stores;
    std::string summary;
    bool was_cached = false;
  };
  /// Writes the stores, and returns the summary.
  using Fill = std::function<std::string(const Stores&)>;

  /// Holds all in memory, and keeps nothing.
  TokenCache() = default;
  /// Makes the folder, and throws if it cannot be written. Unless it `keeps` them, the files have
  /// no names, and end with the process.
  TokenCache(std::string folder, bool keeps);

  /// The entry for `key`, which must say all that its content depends on. One process fills it
  /// while the others wait. With an empty key it is not kept.
  Entry fetch(const std::string& key, int stores, const Fill& fill) const;
  std::shared_ptr<ByteStore> scratch() const;

  /// For keys. Empty for a pipe, and if nothing is kept.
  std::string hash_of_file(const std::string& path) const;
  /// Empty if nothing is kept.
  std::string folder() const { return keeps_ ? folder_ : ""; }

 private:
  std::string folder_;
  bool keeps_ = false;
};

/// 32 digits.
std::string hash_of_text(std::string_view text);

}  // namespace lockstep
