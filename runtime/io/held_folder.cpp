#include "runtime/io/held_folder.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <utility>

#include "runtime/fail.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kOpenFiles = "/proc/self/fd/";

}  // namespace

HeldFolder::HeldFolder(const std::string& path)
    : descriptor_(open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)) {
  if (descriptor_ < 0)
    fail("cannot open the folder {}: {}.", path, std::generic_category().message(errno));
  path_ = fmt::format("{}{}", kOpenFiles, descriptor_);
}

HeldFolder::HeldFolder(HeldFolder&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}

HeldFolder::~HeldFolder() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::string with_present_names(const std::string& path) {
  if (!path.starts_with(kOpenFiles)) return path;
  const std::string link = path.substr(0, path.find('/', kOpenFiles.size()));
  std::error_code is_closed;
  const std::string target = std::filesystem::read_symlink(link, is_closed);
  return is_closed ? path : target + path.substr(link.size());
}

}  // namespace lockstep
