// A model in llama.cpp's terms: its keys, and where each of its tensors comes from.
#pragma once

#include "models/gguf/architectures.hpp"
#include "models/gguf/file.hpp"

namespace lockstep::gguf {

struct MappedTensor {
  std::string name;
  /// Parameters. Experts are several, which are stacked. A table has none, and has `values`.
  std::vector<std::string> sources;
  bool is_stacked = false;
  /// For each row or column, that of the source; empty for all in their order. A vector is a
  /// column.
  std::vector<int64_t> rows;
  std::vector<int64_t> columns;
  /// The values become (x + offset) × factor, after an exponential if that is asked for.
  float offset = 0;
  float factor = 1;
  bool takes_exponential = false;
  bool stays_fp32 = false;
  std::vector<float> values;
};

struct Translation {
  std::string architecture;
  Metadata keys;
  std::vector<MappedTensor> tensors;
};

/// Throws InputError for what llama.cpp does not compute.
Translation translate(const LanguageModel& model);

/// The two halves of that for a decoder. `parameters` are the names of the model's.
void describe_decoder(const Architecture& architecture, const DecoderOptions& options,
                      Translation& translation);
std::vector<MappedTensor> map_decoder(const Architecture& architecture,
                                      const DecoderOptions& options,
                                      const std::vector<NamedTensor>& parameters);

}  // namespace lockstep::gguf
