#pragma once

#include "autograd/tape/node.hpp"

namespace lockstep {

class GradientSink;

struct TensorImpl {
  Array array;
  /// To the op that made it, or to a leaf's own node once that has been needed.
  Edge edge;
  bool leaf_requires_grad = false;
  bool retains_grad = false;
  bool is_registered = false;  // as a module's parameter
  Tensor grad;
  GradientSink* sink = nullptr;

  /// For a view, the tensor whose memory it shares; never itself a view.
  std::shared_ptr<TensorImpl> base;
  /// Recorded changes in place: a base's own, and for a view those of its base that `edge` follows.
  uint64_t rewrites = 0;

  bool has_history() const { return edge.node && !edge.node->is_leaf; }
};

/// Throws, naming the op that is running, if the tensor is undefined.
TensorImpl& impl_of(const Tensor& tensor);

/// Where the tensor's gradient goes; for a leaf, whether or not it requires one now.
const Edge& edge_of(const Tensor& tensor);

/// Gives a view the history that its base has after changes in place.
void follow_base(TensorImpl& view);

/// Makes the gradient that arrives at the tensor's present edge its grad().
void keep_gradient(const Tensor& tensor);

/// Adds to grad().
void add_to_grad(TensorImpl& tensor, Tensor gradient);

/// Whether the tensor may be overwritten without anything else seeing it.
bool is_exclusive(const Tensor& tensor);

/// Reads the values; for anomaly detection.
bool has_nan(const Tensor& tensor);

}  // namespace lockstep
