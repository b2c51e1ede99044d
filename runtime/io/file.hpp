// Files that must survive a crash. Every change to the disk passes the calling thread's hook, so
// that a test can fail it or look at the disk just before it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace lockstep {

enum class FileChange : uint8_t { create, write, sync, rename, remove };

/// Returns 0 to let a change happen, or the errno with which it fails.
using FileHook = std::function<int(FileChange change, const std::string& path)>;

/// The calling thread's, normally empty. A thread that writes for another copies it.
FileHook& file_hook();

/// Changes when a file is written to, or when another takes its name.
struct FileVersion {
  uint64_t inode = 0;
  int64_t bytes = 0;
  int64_t modified = 0;  // in nanoseconds

  /// Zeros for what is no regular file.
  static FileVersion of(const std::string& path);
  bool operator==(const FileVersion&) const = default;
};

/// An open regular file. What fails throws with the path: InputError for reading, else Error.
class File {
 public:
  static File open(const std::string& path);
  /// Replaces any file of that name.
  static File create(const std::string& path);
  /// For reading and appending. It creates a file that is missing.
  static File open_log(const std::string& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const std::string& path() const { return path_; }
  int64_t size() const { return version().bytes; }
  FileVersion version() const;
  /// Throws Error unless it is still that version.
  void require_unchanged(const FileVersion& first) const;

  /// Reads exactly so many bytes. Threads may call it at once.
  void read(int64_t offset, void* into, int64_t bytes) const;
  std::string read_all(int64_t max_bytes) const;

  void append(const void* from, int64_t bytes) const;
  void append(std::string_view text) const { append(text.data(), std::ssize(text)); }
  /// Into a file from create().
  void write(int64_t offset, const void* from, int64_t bytes) const;
  void truncate(int64_t bytes) const;
  void sync() const;

  /// Whether this is now the only holder. The lock ends with the File, or with its process.
  bool try_lock() const;

 private:
  friend void sync_path(const std::string& path);

  File(std::string path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}
  static File open_to_write(const std::string& path, int flags);

  std::string path_;
  int descriptor_;
};

/// Makes the folder and its missing parents, durably.
void make_folders(const std::string& path);
/// Makes a file's content durable, or the names in a folder.
void sync_path(const std::string& path);
void rename_path(const std::string& from, const std::string& to);
/// False if there is no `from`. Of several callers, one wins.
bool rename_if_present(const std::string& from, const std::string& to);
/// Removes a file, or a folder with all in it, if it exists.
void remove_path(const std::string& path);

/// Atomic and durable: after a crash the file has its old content or the new.
void replace_file(const std::string& path, std::string_view content);

}  // namespace lockstep
