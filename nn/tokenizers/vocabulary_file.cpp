#include "nn/tokenizers/vocabulary_file.hpp"

#include <cerrno>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "lockstep/nn/text.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

constexpr int64_t kMaxFileBytes = 8 << 20;  // all of Unicode takes half of this

std::string path_in(const std::string& folder) { return folder + "/vocabulary.json"; }

}  // namespace

void VocabularyFile::write(const std::string& folder) const {
  std::ofstream file(path_in(folder), std::ios::binary);
  file << nlohmann::json{{"type", type}, {"characters", characters}}.dump() << '\n';
  file.close();
  if (!file) fail("cannot write {}: {}", path_in(folder), std::strerror(errno));
}

VocabularyFile VocabularyFile::read(const std::string& folder) {
  const std::string path = path_in(folder);
  try {
    const auto json = nlohmann::json::parse(read_text(path, kMaxFileBytes));
    return {json.at("type").get<std::string>(), json.at("characters").get<std::string>()};
  } catch (const nlohmann::json::exception& error) {
    fail<InputError>("{} is damaged ({}). Restore it from a copy of the run.", path, error.what());
  }
}

}  // namespace lockstep
