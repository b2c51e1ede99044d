// Weights in safetensors files, as the first values of parameters.
#pragma once

#include <map>

#include "lockstep/nn/parameter.hpp"
#include "runtime/io/safetensors.hpp"

namespace lockstep {

class StoredWeights {
 public:
  StoredWeights(std::string folder, const std::vector<std::string>& files);

  /// Of those that have not been taken.
  bool has(const std::string& name) const { return readers_.contains(name); }
  std::vector<std::string> names() const;

  /// A tensor that must have `shape`, or is stored as the transpose of that. The result reads it
  /// by ranges, and keeps its file open.
  Init take(const std::string& name, const Shape& shape, bool is_transposed = false);

  /// Refuses any tensor that is left, unless its name has one of these ends.
  void require_all_taken(const std::vector<std::string>& ends = {}) const;

 private:
  std::string folder_;
  std::map<std::string, std::shared_ptr<const safetensors::Reader>> readers_;  // by tensor
};

struct WeightToStore {
  std::string name;
  Shape shape;
  std::function<Init()> values;  // called in turn, so that one weight is held at a time
  bool is_transposed = false;
};

/// The file appears whole or not at all.
void store_weights(const std::string& path, const std::vector<WeightToStore>& weights, DType dtype);

}  // namespace lockstep
