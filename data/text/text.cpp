#include "lockstep/data/text.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "data/text/own_output.hpp"
#include "data/text/text_stream.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> files_below(const std::string& folder, bool keeps_own_output) {
  std::vector<std::string> files;
  bool has_own_output = false;
  try {
    fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink);
    for (; entry != fs::recursive_directory_iterator(); ++entry) {
      if (entry->path().filename().string().starts_with('.')) {
        entry.disable_recursion_pending();
      } else if (!keeps_own_output && is_own_output(*entry)) {
        entry.disable_recursion_pending();
        if (!std::exchange(has_own_output, true))
          print_message("note: what Lockstep writes is left out of the data, such as {}\n",
                        entry->path().string());
      } else if (entry->is_other()) {
        fail<InputError>(
            "{} is a pipe, a socket or a device, and no file of data. Move it out of the folder.",
            entry->path().string());
      } else if (!entry->is_directory()) {
        files.push_back(entry->path());
      }
    }
  } catch (const fs::filesystem_error& error) {
    fail<InputError>("cannot list the folder {}: {}", folder, error.what());
  }
  if (files.empty()) fail<InputError>("the folder {} holds no files. Check the path.", folder);
  std::sort(files.begin(), files.end());
  return files;
}

std::vector<std::string> expand_folders(const std::vector<std::string>& paths,
                                        bool keeps_own_output) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code reported_by_the_reader;
    const bool is_folder = fs::is_directory(path, reported_by_the_reader);
    const std::vector<std::string> more =
        is_folder ? files_below(path, keeps_own_output) : std::vector{path};
    files.insert(files.end(), more.begin(), more.end());
  }
  return files;
}

}  // namespace

std::string read_text(const std::string& path, int64_t max_bytes) {
  TextStream stream(path, ByteStream::Compressed::kept);
  std::string text;
  while (stream.read(text)) {
    if (stream.bytes_read() <= max_bytes) continue;
    fail<InputError>("{} is larger than the limit of {} bytes. Check that it is the right file.",
                     path, max_bytes);
  }
  return text;
}

std::vector<std::string> list_files(const std::vector<std::string>& paths) {
  return expand_folders(paths, false);
}

std::vector<std::string> list_files_with_own_output(const std::vector<std::string>& paths) {
  return expand_folders(paths, true);
}

}  // namespace lockstep
