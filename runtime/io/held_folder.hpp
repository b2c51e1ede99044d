#pragma once

#include <string>

namespace lockstep {

/// A folder that stays the same one when it is moved, and when another takes its name.
class HeldFolder {
 public:
  explicit HeldFolder(const std::string& path);
  HeldFolder(HeldFolder&& other) noexcept;
  ~HeldFolder();

  /// Valid only in this process, and while this object lives.
  const std::string& path() const { return path_; }

 private:
  int descriptor_;
  std::string path_;
};

/// For a message: if `path` lies in a HeldFolder, where that is now.
std::string with_present_names(const std::string& path);

}  // namespace lockstep
