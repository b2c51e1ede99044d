#pragma once

#include <filesystem>
#include <string>

namespace lockstep::testing {

std::filesystem::path source_dir();
std::filesystem::path binary_dir();

/// Sanitizers keep what is freed, so under them a resident size means nothing.
bool is_sanitized();

/// A file of the folder that LOCKSTEP_TEST_DATA names. Without it the whole test ends as
/// skipped, so tests that need outside data have a file of their own.
std::filesystem::path outside_data(const std::string& name);

/// A new folder that is removed with this object.
class ScratchDir {
 public:
  ScratchDir();
  ~ScratchDir();
  ScratchDir(const ScratchDir&) = delete;
  ScratchDir& operator=(const ScratchDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path write(const std::string& name, const std::string& content) const;

 private:
  std::filesystem::path path_;
};

std::string read_whole_file(const std::filesystem::path& path);

}  // namespace lockstep::testing
