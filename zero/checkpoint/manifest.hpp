// manifest.json, as docs/checkpoints.md describes it.
#pragma once

#include <map>

#include "lockstep/runtime/error.hpp"
#include "runtime/random_state.hpp"
#include "zero/step/loss_scaler.hpp"
#include "zero/step/training_position.hpp"
#include "zero/storage/pieces.hpp"

namespace lockstep::zero {

using Settings = std::map<std::string, std::string>;

struct SavedFile {
  std::string name;
  uint64_t checksum = 0;  // of its header and its table of checksums
};

struct SavedTensor {
  struct Piece {
    int64_t file = 0;
    Range range;
  };

  DType dtype = DType::float32;
  Shape shape;
  /// In order, and none empty. Together they are the whole tensor.
  std::vector<Piece> pieces;
};

struct SavedEngine {
  TrainingPosition position;
  LossScaler::State loss_scaler;
  int64_t loops = 0;  // since the last step
  Settings recipe;
  std::vector<double> rates;               // of the parameter groups
  std::map<std::string, int64_t> updates;  // for each parameter
  std::vector<std::string> omitted;
};

struct Manifest {
  static constexpr int kFormatVersion = 1;
  static constexpr const char* kFileName = "manifest.json";
  static constexpr int64_t kMaxBytes = int64_t{1} << 28;

  int64_t step = 0;
  RandomState random;
  Settings recipe;
  std::map<std::string, SavedEngine> engines;
  std::vector<SavedFile> files;
  std::map<std::string, SavedTensor> tensors;
};

/// Unlike damage, this is no reason to go back to an earlier checkpoint.
class NewerFormat : public InputError {
 public:
  using InputError::InputError;
};

std::string format_manifest(const Manifest& manifest);
/// Throws InputError that names `path` and the fault.
Manifest parse_manifest(const std::string& text, const std::string& path);

/// Puts the line with the checksum before `rest`, the members of an object and its closing brace.
std::string seal_manifest(std::string_view rest);

/// The names of logical tensors. With an empty last argument, what all of that kind begin with.
inline std::string weights_key(const std::string& engine, const std::string& parameter) {
  return engine + "/weights/" + parameter;
}
inline std::string buffer_key(const std::string& engine, const std::string& buffer) {
  return engine + "/buffers/" + buffer;
}
inline std::string optimizer_key(const std::string& engine, const std::string& parameter,
                                 const std::string& state) {
  return engine + "/optimizer/" + parameter + "/" + state;
}
inline std::string user_value_key(const std::string& name) { return "user/values/" + name; }
inline std::string user_tensor_key(const std::string& name) { return "user/tensors/" + name; }

}  // namespace lockstep::zero
