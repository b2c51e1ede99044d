#include "models/file_names.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "models/config_file.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

bool is_file(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

bool is_plain_name(const std::string& word) {
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-' ||
           c == '_' || c == '.';
  };
  return !word.empty() && word[0] != '.' && std::ranges::all_of(word, is_plain);
}

std::vector<std::string> weight_files(const std::string& folder) {
  if (is_file(folder + "/" + kWeightsFile)) return {kWeightsFile};
  const std::string index = folder + "/" + kWeightsIndexFile;
  if (!is_file(index)) {
    fail<InputError>(
        "{} has neither {} nor {}. Weights in other formats, such as pytorch_model.bin, are not "
        "read: convert them to safetensors.",
        folder, kWeightsFile, kWeightsIndexFile);
  }
  const ConfigFile places = ConfigFile::read(index).section("weight_map");
  std::set<std::string> files;
  for (const std::string& tensor : places.keys()) {
    if (!is_plain_name(places.text(tensor))) {
      places.reject(tensor, "must name a file beside the index.");
    }
    files.insert(places.text(tensor));
  }
  return {files.begin(), files.end()};
}

}  // namespace lockstep
