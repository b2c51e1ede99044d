#pragma once

#include "autograd/tape/node.hpp"

namespace lockstep {

class GradientSink;

/// One walk backward through a graph, in descending order of creation and without recursion.
class Pass {
 public:
  /// With `targets`, the pass finds only their gradients. Without, it feeds every leaf. It throws
  /// here, before anything has changed, if the graph has been freed or overwritten.
  Pass(const std::vector<Tensor>& roots, const std::vector<Tensor>* targets,
       const BackwardOptions& options);

  std::vector<GradientSink*> sinks() const;

  /// Leaves that have no sink get their gradient divided by `loss_scale`.
  void run(std::vector<Tensor> seeds, double loss_scale);

  /// After the run; undefined if the roots do not depend on that target.
  Tensor target_gradient(size_t target) const;

 private:
  friend class Backward;
  static constexpr size_t kAbsent = SIZE_MAX;

  struct Entry {
    std::shared_ptr<Node> node;
    size_t first_grad = 0;   // in grads_, one for each output
    size_t first_input = 0;  // in input_entries_
    int64_t users_left = 0;  // of a leaf
    bool is_target = false;
    bool runs = false;

    bool is_wanted() const { return is_target || runs; }
  };
  struct Root {
    size_t entry;
    int output;
    TensorType type;
  };

  size_t collect(const std::shared_ptr<Node>& node);
  void choose_nodes(const std::vector<Tensor>* targets);
  void check_saved(const Node& node) const;
  void run_node(size_t position);
  void call_hooks(const Entry& entry);
  void release_use(size_t position);
  void add_grad(size_t position, int output, const TensorType& type, Tensor grad);
  DType grad_dtype(size_t position, DType own) const;
  size_t input_entry(size_t position, int input) const;

  bool feeds_leaves_;
  bool retain_graph_;
  bool create_graph_;
  uint64_t id_;
  double loss_scale_ = 1;
  std::vector<Entry> entries_;
  std::vector<size_t> order_;  // the entries that are no leaves, newest first
  std::vector<size_t> input_entries_;
  std::vector<Root> roots_;
  std::vector<Tensor> grads_;
  std::vector<size_t> target_grads_;  // in grads_
};

}  // namespace lockstep
