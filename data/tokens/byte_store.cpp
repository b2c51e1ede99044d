#include "data/tokens/byte_store.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/fail.hpp"

namespace lockstep {
namespace {

constexpr int64_t kPageBytes = 4096;
constexpr int64_t kPages = 512;

}  // namespace

ByteStore ByteStore::create(const std::string& path) {
  ByteStore store;
  store.file_ = File::create(path);
  store.pages_.resize(kPages);
  return store;
}

// Files are read and not mapped, since mapped pages would count as the process's memory.
ByteStore ByteStore::open(const std::string& path) {
  ByteStore store;
  store.size_ = store.file_.emplace(File::open(path)).size();
  return store;
}

void ByteStore::write_back(Page& page) const {
  if (!page.is_changed || !file_) return;
  const int64_t bytes = std::min(kPageBytes, size_ - page.start);
  file_->write(page.start, page.bytes.data(), bytes);
  bytes_in_file_ = std::max(bytes_in_file_, page.start + bytes);
  page.is_changed = false;
}

ByteStore::Page& ByteStore::page_at(int64_t offset) const {
  Page& page = pages_[offset / kPageBytes % kPages];
  const int64_t start = offset - offset % kPageBytes;
  if (page.start == start || !file_) return page;
  write_back(page);
  page.start = start;
  page.bytes.resize(kPageBytes);
  file_->read(start, page.bytes.data(), std::clamp<int64_t>(bytes_in_file_ - start, 0, kPageBytes));
  return page;
}

void ByteStore::read(int64_t offset, void* into, int64_t bytes) const {
  if (offset < 0 || bytes < 0 || bytes > size_ - offset) {
    fail("{} is damaged. Delete its folder, and it is made again.",
         file_ ? file_->path() : "a table of tokens");
  }
  if (bytes == 0) return;
  if (!file_) {
    std::memcpy(into, &memory_[offset], bytes);
  } else if (pages_.empty()) {
    file_->read(offset, into, bytes);
  }
  for (int64_t done = 0; done < bytes && !pages_.empty();) {
    const int64_t within = (offset + done) % kPageBytes;
    const int64_t part = std::min(bytes - done, kPageBytes - within);
    std::memcpy(static_cast<char*>(into) + done, &page_at(offset + done).bytes[within], part);
    done += part;
  }
}

void ByteStore::write(int64_t offset, const void* from, int64_t bytes) {
  size_ = std::max(size_, offset + bytes);
  if (!file_ && bytes > 0) memory_.replace(offset, bytes, static_cast<const char*>(from), bytes);
  for (int64_t done = 0; done < bytes && file_;) {
    const int64_t within = (offset + done) % kPageBytes;
    const int64_t part = std::min(bytes - done, kPageBytes - within);
    Page& page = page_at(offset + done);
    std::memcpy(&page.bytes[within], static_cast<const char*>(from) + done, part);
    page.is_changed = true;
    done += part;
  }
}

void ByteStore::finish() {
  for (Page& page : pages_) write_back(page);
  pages_ = std::vector<Page>();
}

}  // namespace lockstep
