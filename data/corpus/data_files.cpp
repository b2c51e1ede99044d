#include "data/corpus/data_files.hpp"

#include <filesystem>
#include <set>

#include "data/rows/row_reader.hpp"
#include "data/text/names.hpp"
#include "data/text/own_output.hpp"
#include "lockstep/data/text.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Files = std::vector<std::string>;

bool has_rows(const std::string& file) { return data_kind(file) == DataKind::rows; }

bool is_documentation(const std::string& file) {
  const std::string name = plain_name(fs::path(file).filename().string());
  return name.starts_with("readme") || name.starts_with("license") ||
         name.starts_with("dataset_info");
}

enum class NamedAs : uint8_t { nothing, training, validation, test };

/// By the last word of its path within the folder that names a split, as in
/// data/train-00001.parquet.
NamedAs split_in_name(const std::string& file, const std::string& folder) {
  NamedAs named = NamedAs::nothing;
  std::string word;
  for (const char letter : plain_name(file.substr(folder.size())) + ".") {
    if (letter >= 'a' && letter <= 'z') {
      word += letter;
      continue;
    }
    if (is_among(word, {"train", "training"})) named = NamedAs::training;
    if (is_among(word, {"val", "valid", "validation", "dev", "eval"})) named = NamedAs::validation;
    if (word == "test") named = NamedAs::test;
    word.clear();
  }
  return named;
}

/// Unless that would leave none.
void leave_out(Files& files, const std::function<bool(const std::string&)>& goes,
               const char* reason, std::string& notes) {
  const int64_t count = std::ranges::count_if(files, goes);
  if (count == 0 || count == std::ssize(files)) return;
  notes += fmt::format("note: {}{} left out, as {}\n", *std::ranges::find_if(files, goes),
                       count == 1 ? " is" : fmt::format(" and {} more are", count - 1), reason);
  std::erase_if(files, goes);
}

void keep_split(Files& files, const std::string& folder, Split split, std::string& notes) {
  std::set<NamedAs> present;
  for (const std::string& file : files) present.insert(split_in_name(file, folder));
  // Among texts and sources such words mean little, unless every file has one.
  if (split == Split::all || !present.contains(NamedAs::training) ||
      (present.contains(NamedAs::nothing) && !std::ranges::all_of(files, has_rows))) {
    return;
  }
  const NamedAs held_out =
      present.contains(NamedAs::validation) ? NamedAs::validation : NamedAs::test;
  const auto goes = [&](const std::string& file) {
    const NamedAs named = split_in_name(file, folder);
    return split == Split::training ? named > NamedAs::training : named != held_out;
  };
  leave_out(files, goes, split == Split::training ? "a validation or test split" : "another split",
            notes);
}

fs::path identity_of(const std::string& file) {
  std::error_code reported_by_the_reader;
  const fs::path path = fs::canonical(file, reported_by_the_reader);
  return path.empty() ? fs::path(file) : path;
}

DataKind kind_of_all(const Files& files, int version, std::string& notes) {
  const auto is_table = [](const std::string& file) {
    return has_rows(file) && row_format_of(file)->was_text;
  };
  const auto is_rows = [&](const std::string& file) { return has_rows(file) && !is_table(file); };
  const auto rows = std::ranges::find_if(files, is_rows);
  const auto table = std::ranges::find_if(files, is_table);
  const auto other = std::ranges::find_if_not(files, has_rows);
  if (rows != files.end() && other != files.end()) {
    fail<InputError>(
        "{} holds rows and {} does not, and the two cannot be mixed in one source. List the files "
        "of "
        "one kind, or give each kind a weight, as in [{{path: a.jsonl, weight: 1}}, {{path: b.txt, "
        "weight: 1}}].",
        *rows, *other);
  }
  if (rows != files.end() || (other == files.end() && version > 1)) return DataKind::rows;
  if (table != files.end())
    notes += fmt::format("warning: the CSV file {} is read as plain text\n", *table);
  const auto is_tokens = [](const std::string& file) {
    return data_kind(file) == DataKind::tokens;
  };
  return std::ranges::all_of(files, is_tokens) ? DataKind::tokens : DataKind::text;
}

}  // namespace

DataKind data_kind(const std::string& path) {
  if (row_format_of(path) != nullptr) return DataKind::rows;
  return plain_name(path).ends_with(".bin") ? DataKind::tokens : DataKind::text;
}

DataFiles select_files(const Files& paths, int version, Split split, const Files& held_out,
                       const char* held_out_as) {
  std::set<fs::path> others;
  for (const std::string& file : held_out) others.insert(identity_of(file));
  const auto is_held_out = [&](const std::string& file) {
    return !others.empty() && others.contains(identity_of(file));
  };
  DataFiles selected;
  for (const std::string& path : paths) {
    Files files = version > 1 ? list_files({path}) : list_files_with_own_output({path});
    if (version > 1) {
      const auto is_data = [](const std::string& file) {
        return is_documentation(file) || data_kind(file) != DataKind::text;
      };
      if (std::ranges::all_of(files, is_data))
        leave_out(files, is_documentation, "documentation", selected.notes);
      keep_split(files, path, split, selected.notes);
      leave_out(files, is_held_out, held_out_as, selected.notes);
    }
    selected.files.insert(selected.files.end(), files.begin(), files.end());
  }
  if (const auto shared = std::ranges::find_if(selected.files, is_held_out);
      shared != selected.files.end()) {
    selected.notes += fmt::format(
        "warning: {} is both trained on and validated on, so the validation loss says little\n",
        *shared);
  }
  selected.kind = kind_of_all(selected.files, version, selected.notes);
  return selected;
}

}  // namespace lockstep
