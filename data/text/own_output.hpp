// What Lockstep itself writes. It is never data, and no other file may be overwritten in its place.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep {

/// A page or a picture of `lockstep compare`, known by its content.
bool is_comparison_file(const std::filesystem::path& path);

/// A run, an export, a comparison, the token cache, or where this process writes.
bool is_own_output(const std::filesystem::directory_entry& entry);

/// As list_files(), which leaves such output out. Version 1 of the data's rules keeps it.
std::vector<std::string> list_files_with_own_output(const std::vector<std::string>& paths);

}  // namespace lockstep
