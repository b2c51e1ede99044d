#include "zero/storage/scratch_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "lockstep/runtime/memory.hpp"
#include "runtime/fail.hpp"
#include "runtime/profiling/spans.hpp"
#include "runtime/threads/parallel.hpp"
#include "zero/storage/traffic.hpp"

namespace lockstep::zero {
namespace {

constexpr int64_t kPage = 4096;

int open_nameless(const std::string& folder) {
  const int descriptor = open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  if (descriptor >= 0 || errno != EOPNOTSUPP) return descriptor;
  std::string name = folder + "/.lockstep-offload-XXXXXX";  // network file systems need one
  const int named = mkostemp(name.data(), O_CLOEXEC);
  if (named >= 0) unlink(name.c_str());
  return named;
}

// Returns 0 or an error number.
template <class Call>
int repeat_until_done(int64_t begin, int64_t end, const Call& call) {
  while (begin < end) {
    const ssize_t done = call(begin, end - begin);
    if (done == 0) return EIO;
    if (done < 0 && errno != EINTR) return errno;
    if (done > 0) begin += done;
  }
  return 0;
}

}  // namespace

ScratchFile::ScratchFile(std::string folder)
    : folder_(folder.empty() ? "." : std::move(folder)), descriptor_(open_nameless(folder_)) {
  if (descriptor_ < 0) {
    fail<InputError>(
        "cannot offload to the folder '{}': {}. Set offload_dir to a writable folder on a local "
        "disk",
        folder_, std::strerror(errno));
  }
}

ScratchFile::~ScratchFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

int64_t ScratchFile::allocate(int64_t bytes) {
  if (const auto extent = free_extents_.find(bytes); extent != free_extents_.end()) {
    return free_extents_.extract(extent).mapped();
  }
  const int64_t offset = size_;
  const int64_t padded = (bytes + kPage - 1) / kPage * kPage;
  if (padded > 0 && descriptor_ >= 0) {
    if (const int error = posix_fallocate(descriptor_, offset, padded)) fail_to("grow", error);
  }
  size_ += padded;
  return offset;
}

void ScratchFile::read(int64_t offset, void* to, int64_t bytes) const {
  const Span span("reading from disk");
  count_bytes(bytes);
  traffic().with_disk += bytes;
  if (descriptor_ < 0) return;
  parallel_for(bytes, 64 * kPage, [&](int64_t begin, int64_t end) {
    const int error = repeat_until_done(begin, end, [&](int64_t at, int64_t count) {
      return pread(descriptor_, static_cast<char*>(to) + at, count, offset + at);
    });
    if (error != 0) fail_to("read", error);
  });
}

void ScratchFile::write(int64_t offset, const void* from, int64_t bytes) const {
  const Span span("writing to disk");
  count_bytes(bytes);
  traffic().with_disk += bytes;
  if (descriptor_ < 0) return;
  const int error = repeat_until_done(0, bytes, [&](int64_t at, int64_t count) {
    return pwrite(descriptor_, static_cast<const char*>(from) + at, count, offset + at);
  });
  if (error != 0) fail_to("write", error);
}

void ScratchFile::read_ahead(int64_t offset, int64_t bytes) const {
  if (bytes > 0 && descriptor_ >= 0) posix_fadvise(descriptor_, offset, bytes, POSIX_FADV_WILLNEED);
}

void ScratchFile::fail_to(const char* action, int error) const {
  fail(
      "cannot {} the offload file in '{}', which holds {}: {}. Free some space there, or set "
      "offload_dir to another disk",
      action, folder_, format_bytes(size_), std::strerror(error));
}

}  // namespace lockstep::zero
