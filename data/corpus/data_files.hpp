// Which files a list of paths stands for.
#pragma once

#include "lockstep/data/corpus.hpp"

namespace lockstep {

enum class Split : uint8_t { all, training, validation };

struct DataFiles {
  std::vector<std::string> files;
  DataKind kind = DataKind::text;  // rows, tokens if all are, or else text
  std::string notes;               // whole lines on what was left out
};

/// As list_files(), but a folder's documentation is left out, and so are its other splits and its
/// files among `held_out`. Rows cannot be mixed with other kinds.
DataFiles select_files(const std::vector<std::string>& paths, int version, Split split = Split::all,
                       const std::vector<std::string>& held_out = {},
                       const char* held_out_as = "validation data");

}  // namespace lockstep
