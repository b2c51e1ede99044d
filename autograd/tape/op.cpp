#include "lockstep/autograd/op.hpp"

#include <utility>

#include "autograd/tape/generations.hpp"
#include "autograd/tape/recompute_hooks.hpp"
#include "autograd/tape/tape_state.hpp"
#include "autograd/tape/tensor_impl.hpp"
#include "runtime/context.hpp"
#include "runtime/profiling/spans.hpp"

namespace lockstep {
namespace {

/// The open op that a region has logged or a replay has matched, if any.
struct RepeatedOp {
  const Op* op = nullptr;
};

void join_generation(Node& node) {
  node.generation = current_generation();
  node.generation->last_op = node.op;
  node.generation->last_module = node.module;
  for (const Node::Input& input : node.inputs) {
    if (input.edge.node.use_count() > Generation::kManyUses && input.edge.node->is_leaf) {
      node.generation->reused_leaf = input.edge.node;
    }
    Generation* other = input.edge.node ? input.edge.node->generation.get() : nullptr;
    if (other == nullptr || other == node.generation.get() || other->holding_op != nullptr) {
      continue;
    }
    other->holding_op = node.op;
    other->holding_module = node.module;
  }
}

std::shared_ptr<Node> make_node(const char* name, const char* module,
                                std::span<const Tensor> inputs) {
  const bool replayed = tape().region == nullptr && tape().replay != nullptr;
  const std::vector<bool>* original = replayed ? &tape().replay->next_op(name, inputs) : nullptr;
  const auto needs_grad = [&](size_t i) {
    return original != nullptr ? (*original)[i] : inputs[i].defined() && inputs[i].requires_grad();
  };
  if (tape().region != nullptr) tape().region->log_op(name, inputs);

  bool any = false;
  for (size_t i = 0; i < inputs.size(); ++i) any |= needs_grad(i);
  if (!any) return nullptr;

  std::vector<Node::Input> recorded(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) continue;
    const Array& array = inputs[i].impl()->array;
    recorded[i].type = {array.shape, array.dtype, array.device()};
    recorded[i].needs_grad = needs_grad(i);
    if (recorded[i].needs_grad) recorded[i].edge = edge_of(inputs[i]);
  }
  auto node = std::make_shared<Node>(name, module);  // after its inputs' nodes, which may be new
  node->inputs = std::move(recorded);
  join_generation(*node);
  return node;
}

}  // namespace

void note_number(const Op& op, double value) {
  const TapeState& state = tape();
  if (state.region == nullptr && state.replay == nullptr) return;
  if (rank_local<RepeatedOp>().op != &op) return;
  if (state.region != nullptr) return state.region->log_number(value);
  state.replay->next_number(value);
}

Op::Op(const char* name, std::span<const Tensor> inputs) : name_(name) {
  Context& context = Context::current();
  TapeState& state = tape();
  device_ = context.default_device;
  bool first = true;
  for (const Tensor& input : inputs) {
    if (!input.defined()) continue;
    const Device device = input.impl()->array.device();
    if (!first && device != device_) {
      fail_op(*this, "its tensors are on {} and on {}; move one with to()", device_, device);
    }
    device_ = device;
    first = false;
    if (state.region != nullptr) state.region->note_use(*input.impl()->array.storage);
    if (state.replay != nullptr) state.replay->check_use(*input.impl()->array.storage);
  }
  if (state.grad_enabled) node_ = make_node(name, context.label.module, inputs);
  if (state.region != nullptr || state.replay != nullptr) {
    const Op*& repeated = rank_local<RepeatedOp>().op;
    if (state.grad_enabled || repeated == this) repeated = state.grad_enabled ? this : nullptr;
  }
  outer_op_ = std::exchange(context.label.op, name);
  grad_was_enabled_ = std::exchange(state.grad_enabled, false);
  if (is_profiling() && *outer_op_ == '\0') {
    begin_span(name, state.replay != nullptr ? Phase::recompute : Phase::forward);
  }
}

Op::~Op() { close(); }

void Op::close() {
  if (!std::exchange(open_, false)) return;
  if (is_profiling() && *outer_op_ == '\0') end_span();
  Context::current().label.op = outer_op_;
  tape().grad_enabled = grad_was_enabled_;
}

bool Op::needs_grad(int input) const { return node_ && node_->inputs.at(input).needs_grad; }

void Op::save(const Tensor& tensor) {
  if (!node_) return;
  if (node_->saved.empty()) node_->saved.reserve(2);
  node_->saved.push_back(save_tensor(tensor));
  node_->saved.back().source = tensor.impl();
}

void Op::attach(std::span<Tensor> outputs, BackwardRule rule) {
  if (!open_) fail("finish() was called twice");
  for (const Tensor& output : outputs) impl_of(output);
  if (tape().detect_anomaly && *outer_op_ == '\0') {
    for (const Tensor& output : outputs) {
      if (has_nan(output)) fail("its result is the first to hold a NaN; check its inputs' range");
    }
  }
  close();
  if (!node_) {
    // A function may hand back an input, which must not bring its history along.
    for (Tensor& output : outputs) {
      if (output.impl()->leaf_requires_grad || output.impl()->edge.node) output = output.detach();
    }
    return;
  }
  node_->rule = std::move(rule);
  for (size_t index = 0; index < outputs.size(); ++index) {
    Tensor& output = outputs[index];
    if (outputs.size() > 1) {
      node_->outputs.push_back({output.shape(), output.dtype(), output.device()});
    }
    if (!is_floating(output.dtype())) continue;
    for (Saved& saved : node_->saved) {
      const bool is_output = !saved.edge.node && saved.source.lock() == output.impl();
      if (is_output) saved.own_output = static_cast<int>(index);
    }
    if (output.impl().use_count() > 1 || output.impl()->edge.node) output = output.detach();
    output.impl()->edge = {node_, static_cast<int>(index)};
  }
  for (Saved& saved : node_->saved) saved.source.reset();
}

Tensor Op::finish(Tensor output, BackwardRule rule) {
  attach({&output, 1}, std::move(rule));
  return output;
}

std::vector<Tensor> Op::finish(std::vector<Tensor> outputs, BackwardRule rule) {
  attach(outputs, std::move(rule));
  return outputs;
}

void Op::fail(const std::string& message) const {
  throw Error(describe(name_, Context::current().label.module) + ": " + message);
}

}  // namespace lockstep
