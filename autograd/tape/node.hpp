#pragma once

#include "autograd/tape/arrays.hpp"

namespace lockstep {

struct Generation;
struct Slot;

/// Where a tensor's gradient goes.
struct Edge {
  std::shared_ptr<Node> node;
  int output = 0;
};

/// A tensor that an op keeps for its rule: a handle, never a fetched buffer.
struct Saved {
  Array array;
  uint64_t version = 0;
  /// Stands in for `array` where recompute will make it again.
  std::shared_ptr<Slot> slot;
  Edge edge;
  /// Which output of the saving node this is, if any. An edge to that node would be a cycle.
  int own_output = -1;
  /// Recognises the tensor among the outputs while its op is open.
  std::weak_ptr<TensorImpl> source;
};

struct TensorType {
  Shape shape;
  DType dtype = DType::float32;
  Device device = Device::cpu;
};

/// One recorded op, or a leaf.
class Node {
 public:
  struct Input {
    Edge edge;
    TensorType type;
    bool needs_grad = false;
  };
  struct Hook {
    int id;
    int output;
    std::function<Tensor(const Tensor&)> call;
  };

  Node(const char* op, const char* module);
  ~Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  /// The sequence number that the next node will have.
  static uint64_t next_sequence();

  int output_count() const { return outputs.empty() ? 1 : static_cast<int>(outputs.size()); }
  std::string description() const { return describe(op, module); }

  const uint64_t sequence;
  const char* const op;
  const char* const module;
  std::vector<Input> inputs;
  std::vector<TensorType> outputs;  // listed only where there are several
  std::vector<Saved> saved;
  BackwardRule rule;
  std::vector<Hook> hooks;
  bool freed = false;
  std::shared_ptr<Generation> generation;  // of a recorded op

  bool is_leaf = false;
  std::weak_ptr<TensorImpl> leaf;

  // Used while a pass collects its nodes.
  uint64_t collected_by = 0;
  size_t position = 0;
};

/// Keeps a tensor for backward, in a slot if the region that is running will make it again.
Saved save_tensor(const Tensor& tensor);

/// The values back, recomputed if need be. `user` says in errors who saved them.
Array& restore_array(Saved& saved, const Node& user);

/// Throws if `storage` has changed since `user` saw it at `version`.
void check_version(const Storage& storage, uint64_t version, const std::string& user);

}  // namespace lockstep
