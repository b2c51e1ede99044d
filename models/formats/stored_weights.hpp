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
  bool has(const std::string& name) const { return tensors_.contains(name); }
  std::vector<std::string> names() const;
  /// Of a tensor that it has; 0 if that lacks the axis.
  int64_t size(const std::string& name, int axis) const {
    const Shape& shape = tensors_.at(name).entry->shape;
    return axis < std::ssize(shape) ? shape[axis] : 0;
  }

  /// A tensor that must have `shape`, or is stored as the transpose of that. The result reads it
  /// by ranges, and keeps its file open.
  Init take(const std::string& name, const Shape& shape, bool is_transposed = false);
  /// A tensor of any type and shape, of which the first `bytes` are needed. The result reads
  /// ranges.
  std::function<std::vector<uint8_t>(int64_t first, int64_t count)> take_bytes(
      const std::string& name, int64_t bytes);

  /// The names that start with `from` start with `to` instead.
  void rename(const std::string& from, const std::string& to);
  /// Leaves out the tensors whose names start so, and returns how many there were.
  int64_t drop(const std::string& start);
  /// Refuses any tensor that is left, unless its name has one of these ends.
  void require_all_taken(const std::vector<std::string>& ends = {}) const;

 private:
  struct Stored {
    std::shared_ptr<const safetensors::Reader> reader;
    const safetensors::Entry* entry;
  };

  Stored extract(const std::string& name);

  std::string folder_;
  std::map<std::string, Stored> tensors_;
};

/// All the values.
std::vector<float> values_of(const Init& init, int64_t count);
/// The same for any two that differ, but for chance. `hash` is that of what came before.
uint64_t hash_of(const Init& values, int64_t count, uint64_t hash = 0);

struct WeightToStore {
  std::string name;
  Shape shape;
  std::function<Init()> values;  // called in turn, so that one weight is held at a time
  bool is_transposed = false;
};

/// The file appears whole or not at all.
void store_weights(const std::string& path, const std::vector<WeightToStore>& weights, DType dtype);

}  // namespace lockstep
