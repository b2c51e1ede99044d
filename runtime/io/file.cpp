#include "runtime/io/file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <utility>

#include "runtime/context.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/held_folder.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::string last_error() { return std::generic_category().message(errno); }

// The result of a system call that changes the disk, unless the hook fails it first.
template <class Call>
auto change(FileChange kind, const std::string& path, const Call& call) -> decltype(call()) {
  if (const int error = file_hook() ? file_hook()(kind, path) : 0) {
    errno = error;
    return -1;
  }
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

[[noreturn]] void fail_to(const char* verb, const std::string& path) {
  const bool is_full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
  const std::string cause = last_error();
  fail("cannot {} {}: {}. {}", verb, with_present_names(path), cause,
       is_full ? "Free some space there, or use another disk."
               : "Check the disk and the permissions.");
}

std::string parent_of(const std::string& path) { return fs::absolute(path).parent_path(); }

FileVersion version_in(const struct stat& status) {
  return {status.st_ino, status.st_size,
          status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

}  // namespace

FileVersion FileVersion::of(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) ? version_in(status)
                                                                     : FileVersion();
}

FileHook& file_hook() {
  struct RankHook {
    FileHook hook;
  };
  return rank_local<RankHook>().hook;
}

File File::open(const std::string& path) {
  // Without O_NONBLOCK, a named pipe would wait for a writer.
  File file(path, -1);
  file.descriptor_ = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status {};
  if (file.descriptor_ < 0 || fstat(file.descriptor_, &status) != 0) {
    fail<InputError>("cannot open {}: {}.", path, last_error());
  }
  if (!S_ISREG(status.st_mode)) fail<InputError>("cannot read {}: it is no regular file.", path);
  return file;
}

File File::open_to_write(const std::string& path, int flags) {
  const int descriptor = change(FileChange::create, path, [&] {
    return ::open(path.c_str(), flags | O_CREAT | O_CLOEXEC, 0666);
  });
  if (descriptor < 0) fail_to("create", path);
  return {path, descriptor};
}

File File::create(const std::string& path) { return open_to_write(path, O_RDWR | O_TRUNC); }
File File::open_log(const std::string& path) { return open_to_write(path, O_RDWR | O_APPEND); }

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

FileVersion File::version() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0)
    fail<InputError>("cannot read {}: {}.", path_, last_error());
  return version_in(status);
}

void File::require_unchanged(const FileVersion& first) const {
  if (version() != first)
    fail("{} changed while in use. Restore it, or start again once it is written.", path_);
}

void File::read(int64_t offset, void* into, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const int64_t count =
        pread(descriptor_, static_cast<char*>(into) + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail<InputError>("cannot read {}: {}.", path_, last_error());
    if (count == 0) fail<InputError>("{} is cut short: it has no byte {}.", path_, offset + done);
    done += count;
  }
}

std::string File::read_all(int64_t max_bytes) const {
  const int64_t bytes = size();
  if (bytes > max_bytes) {
    fail<InputError>("{} has {} bytes, but such a file has at most {}.", path_, bytes, max_bytes);
  }
  std::string content(bytes, '\0');
  read(0, content.data(), bytes);
  return content;
}

void File::append(const void* from, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const int64_t count = change(FileChange::write, path_, [&] {
      return ::write(descriptor_, static_cast<const char*>(from) + done, bytes - done);
    });
    if (count < 0) fail_to("write", path_);
    done += count;
  }
}

void File::write(int64_t offset, const void* from, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const int64_t count = change(FileChange::write, path_, [&] {
      return pwrite(descriptor_, static_cast<const char*>(from) + done, bytes - done,
                    offset + done);
    });
    if (count < 0) fail_to("write", path_);
    done += count;
  }
}

void File::truncate(int64_t bytes) const {
  if (change(FileChange::write, path_, [&] { return ftruncate(descriptor_, bytes); }) != 0) {
    fail_to("shorten", path_);
  }
}

void File::sync() const {
  if (change(FileChange::sync, path_, [&] { return fsync(descriptor_); }) == 0) return;
  // Some file systems keep the names in a folder durable by themselves, and refuse to be asked.
  if (errno == EINVAL && fs::is_directory(path_)) return;
  fail_to("sync", path_);
}

bool File::try_lock() const {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  fail("cannot lock {}: {}. Use a file system that has locks.", path_, last_error());
}

void make_folders(const std::string& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) return;
  const std::string parent = parent_of(path);
  make_folders(parent);
  if (change(FileChange::create, path, [&] { return mkdir(path.c_str(), 0777); }) != 0 &&
      (errno != EEXIST || !fs::is_directory(path, error))) {
    fail_to("create", path);
  }
  sync_path(parent);
}

void sync_path(const std::string& path) {
  const File file(path, open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.descriptor_ < 0) fail_to("sync", path);
  file.sync();
}

bool rename_if_present(const std::string& from, const std::string& to) {
  if (change(FileChange::rename, from, [&] { return rename(from.c_str(), to.c_str()); }) == 0) {
    return true;
  }
  if (errno != ENOENT) fail_to("rename", from);
  return false;
}

void rename_path(const std::string& from, const std::string& to) {
  if (!rename_if_present(from, to)) fail_to("rename", from);
}

void remove_path(const std::string& path) {
  const auto remove = [&] {
    std::error_code error;
    fs::remove_all(path, error);
    errno = error.value();
    return error ? -1 : 0;
  };
  if (change(FileChange::remove, path, remove) != 0) fail_to("remove", path);
}

void replace_file(const std::string& path, std::string_view content) {
  const File file = File::create(path + ".partial");
  try {
    file.append(content);
    file.sync();
  } catch (const Error&) {
    unlink(file.path().c_str());
    throw;
  }
  rename_path(file.path(), path);
  sync_path(parent_of(path));
}

}  // namespace lockstep
