// What a backward rule may ask of the pass that runs it.
#include <utility>

#include "autograd/tape/pass.hpp"
#include "autograd/tape/recompute_hooks.hpp"
#include "autograd/tape/tape_state.hpp"
#include "autograd/tape/tensor_impl.hpp"

namespace lockstep {
namespace {

Saved& saved_in(Node& node, int slot) {
  if (slot < 0 || slot >= node.saved.size()) {
    fail("the backward rule of {} asked for saved tensor {}, but the op saved {}",
         node.description(), slot, node.saved.size());
  }
  return node.saved[slot];
}

}  // namespace

Tensor Backward::grad(int output) const {
  const Pass::Entry& entry = pass_.entries_[position_];
  if (output < 0 || output >= entry.node->output_count()) {
    fail("the backward rule of {} asked for output {}, but the op has {}",
         entry.node->description(), output, entry.node->output_count());
  }
  const Tensor& grad = pass_.grads_[entry.first_grad + output];
  if (grad.defined()) return grad;
  const TensorType& type = entry.node->outputs[output];
  return zeros(type.shape, type.dtype, type.device);
}

Tensor Backward::saved(int slot) const {
  const std::shared_ptr<Node>& node = pass_.entries_[position_].node;
  Saved& saved = saved_in(*node, slot);
  const Array& array = restore_array(saved, *node);
  if (!array) return {};
  Tensor tensor = wrap(array);
  if (create_graph()) {
    TensorImpl& impl = *tensor.impl();
    impl.edge = saved.own_output >= 0 ? Edge{node, saved.own_output} : saved.edge;
    impl.leaf_requires_grad = impl.edge.node && impl.edge.node->is_leaf;
  }
  return tensor;
}

Tensor Backward::take_saved(int slot) {
  Node& node = *pass_.entries_[position_].node;
  Array& array = restore_array(saved_in(node, slot), node);
  if (!array) return {};
  if (pass_.retain_graph_ || !array.is_exclusive()) return saved(slot).clone();
  node.freed = true;
  return wrap(std::exchange(array, {}));
}

bool Backward::needs_grad(int input) const {
  const size_t below = pass_.input_entry(position_, input);
  return below != Pass::kAbsent && pass_.entries_[below].is_wanted();
}

const Shape& Backward::input_shape(int input) const {
  pass_.input_entry(position_, input);
  return pass_.entries_[position_].node->inputs[input].type.shape;
}

DType Backward::grad_dtype(int input) const {
  const size_t below = pass_.input_entry(position_, input);
  return pass_.grad_dtype(below, pass_.entries_[position_].node->inputs[input].type.dtype);
}

void Backward::set_grad(int input, Tensor grad) {
  if (!grad.defined() || !needs_grad(input)) return;
  const Node& node = *pass_.entries_[position_].node;
  if (tape().detect_anomaly && has_nan(grad)) {
    fail("the backward rule of {} made the first NaN, in the gradient of its input {}",
         node.description(), input);
  }
  const Node::Input& target = node.inputs[input];
  pass_.add_grad(pass_.input_entry(position_, input), target.edge.output, target.type,
                 std::move(grad));
}

Tensor Backward::take_partial_grad(int input) {
  if (create_graph() || !needs_grad(input)) return {};
  const int output = pass_.entries_[position_].node->inputs[input].edge.output;
  Tensor& sum =
      pass_.grads_[pass_.entries_[pass_.input_entry(position_, input)].first_grad + output];
  return sum.defined() && is_exclusive(sum) ? std::move(sum) : Tensor();
}

bool Backward::create_graph() const { return pass_.create_graph_; }

void Backward::refuse_create_graph() const {
  if (!create_graph()) return;
  fail("{} has no second derivative; leave out create_graph, or write it with ordinary ops",
       pass_.entries_[position_].node->description());
}

}  // namespace lockstep
