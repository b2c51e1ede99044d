#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/io/file.hpp"

namespace lockstep {

/// Bytes in memory, or in a file. A file that is being written keeps at most 2 MiB in memory, and a
/// finished one nothing. Threads may read a finished store at once.
class ByteStore {
 public:
  ByteStore() = default;
  static ByteStore create(const std::string& path);
  static ByteStore open(const std::string& path);

  int64_t size() const { return size_; }
  void read(int64_t offset, void* into, int64_t bytes) const;
  void write(int64_t offset, const void* from, int64_t bytes);
  void append(const void* from, int64_t bytes) { write(size_, from, bytes); }
  void finish();

  // As an array of one plain type.
  template <class Item>
  int64_t count() const {
    return size_ / int64_t{sizeof(Item)};
  }
  template <class Item>
  Item get(int64_t index) const {
    Item item{};
    read(index * int64_t{sizeof item}, &item, sizeof item);
    return item;
  }
  template <class Item>
  std::vector<Item> get(int64_t index, int64_t count) const {
    std::vector<Item> items(count);
    read(index * int64_t{sizeof(Item)}, items.data(), count * int64_t{sizeof(Item)});
    return items;
  }
  template <class Item>
  void set(int64_t index, const Item& item) {
    write(index * int64_t{sizeof item}, &item, sizeof item);
  }
  /// Returns its index.
  template <class Item>
  int64_t push(const Item& item) {
    append(&item, sizeof item);
    return count<Item>() - 1;
  }

 private:
  struct Page {
    int64_t start = -1;
    bool is_changed = false;
    std::string bytes;
  };

  Page& page_at(int64_t offset) const;
  void write_back(Page& page) const;

  std::string memory_;
  std::optional<File> file_;
  mutable std::vector<Page> pages_;  // while the file is being written
  mutable int64_t bytes_in_file_ = 0;
  int64_t size_ = 0;
};

}  // namespace lockstep
