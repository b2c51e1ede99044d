#include "data/text/own_output.hpp"

#include <fstream>

#include "data/text/names.hpp"

namespace lockstep {

namespace fs = std::filesystem;

bool is_comparison_file(const fs::path& path) {
  constexpr size_t kLookedAt = 512;
  if (std::error_code is_absent; !fs::is_regular_file(path, is_absent)) return false;
  std::string head(kLookedAt, '\0');
  std::ifstream(path, std::ios::binary).read(head.data(), std::ssize(head));
  const auto has = [&](const char* text) { return head.find(text) != std::string::npos; };
  return (head.starts_with("<!doctype html>") && has("<title>Lockstep: runs compared</title>")) ||
         (head.starts_with("<svg xmlns=") && has("font-size=\"12\" fill=\"#333\">\n<rect "
                                                 "width=\"100%\" height=\"100%\" fill=\"#fff\"/>"));
}

bool is_own_output(const fs::directory_entry& entry) {
  std::error_code is_absent;
  const fs::path& path = entry.path();
  if (path.filename().string().starts_with("lockstep-entry-")) return true;
  if (entry.is_directory()) {
    const auto has = [&](const char* name) { return fs::exists(path / name, is_absent); };
    return (has("metrics.jsonl") && has("config.yaml")) || has("model.safetensors") ||
           has("model.safetensors.index.json") || has("adapter_model.safetensors");
  }
  const std::string name = plain_name(path.filename().string());
  for (const char* ending : {".gguf", ".gguf.partial", ".gguf.export-lock"}) {
    if (name.ends_with(ending)) return true;
  }
  return fs::equivalent(path, "/dev/stdout", is_absent) ||
         fs::equivalent(path, "/dev/stderr", is_absent) || is_comparison_file(path);
}

}  // namespace lockstep
