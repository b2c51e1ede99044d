#include "autograd/tape/pass.hpp"

#include <algorithm>
#include <atomic>

#include "autograd/tape/recompute_hooks.hpp"
#include "autograd/tape/sink.hpp"
#include "autograd/tape/tape_state.hpp"
#include "autograd/tape/tensor_impl.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "runtime/context.hpp"
#include "runtime/profiling/spans.hpp"
#include "runtime/scoped_value.hpp"

namespace lockstep {
namespace {

std::atomic<uint64_t> passes_made{0};

GradientSink* sink_of(const Node& node) {
  const auto leaf = node.leaf.lock();
  return leaf ? leaf->sink : nullptr;
}

[[noreturn, gnu::cold, gnu::noinline]] void fail_no_such_input(const Node& node, int input) {
  fail("the backward rule of {} asked for input {}, but the op has {}", node.description(), input,
       node.inputs.size());
}

// Sums a gradient over the axes along which its tensor was broadcast.
Tensor sum_to_shape(const Tensor& grad, const Shape& shape) {
  const int extra = grad.dim() - shape.size();
  bool fits = extra >= 0;
  Shape axes;
  for (int axis = 0; fits && axis < grad.dim(); ++axis) {
    if (axis >= extra && shape[axis - extra] == grad.shape()[axis]) continue;
    fits = axis < extra || shape[axis - extra] == 1;
    if (grad.shape()[axis] != 1) axes.push_back(axis);
  }
  if (!fits) {
    const Label& label = Context::current().label;
    fail("the backward rule of {} gave a gradient of shape {} for a tensor of shape {}",
         describe(label.op, label.module), grad.shape(), shape);
  }
  return (axes.empty() ? grad : grad.sum(axes, true)).view(shape);
}

// A copy in tiles and a dense sum are several times as fast as a sum that reads down columns.
Tensor untransposed(const Tensor& grad) {
  return grad.dim() == 2 && grad.strides()[0] == 1 && grad.strides()[1] > 1 ? grad.contiguous()
                                                                            : grad;
}

// Recomputed tensors that no rule came for must not outlive the pass.
struct Refilled {
  std::vector<std::weak_ptr<RegionHooks>> regions;

  ~Refilled() {
    for (const auto& weak : regions) {
      if (const auto region = weak.lock()) region->empty_slots();
    }
  }
};

}  // namespace

Pass::Pass(const std::vector<Tensor>& roots, const std::vector<Tensor>* targets,
           const BackwardOptions& options)
    : feeds_leaves_(targets == nullptr),
      retain_graph_(options.retain_graph || options.create_graph),
      create_graph_(options.create_graph),
      id_(++passes_made) {
  for (const Tensor& root : roots) {
    const Edge& edge = edge_of(root);
    roots_.push_back(
        {collect(edge.node), edge.output, {root.shape(), root.dtype(), root.device()}});
  }
  for (size_t position = 0; position < entries_.size(); ++position) {
    const Node& node = *entries_[position].node;
    entries_[position].first_input = input_entries_.size();
    for (const Node::Input& input : node.inputs) {
      input_entries_.push_back(input.edge.node ? collect(input.edge.node) : kAbsent);
    }
    if (!node.is_leaf) order_.push_back(position);
  }
  const auto sequence = [&](size_t position) { return entries_[position].node->sequence; };
  std::ranges::sort(order_, std::greater(), sequence);
  choose_nodes(targets);
  for (size_t position : order_) {
    if (entries_[position].runs) check_saved(*entries_[position].node);
  }
}

size_t Pass::collect(const std::shared_ptr<Node>& node) {
  if (node->collected_by != id_) {
    node->collected_by = id_;
    node->position = entries_.size();
    entries_.push_back({node, grads_.size()});
    grads_.resize(grads_.size() + node->output_count());
  }
  return node->position;
}

void Pass::choose_nodes(const std::vector<Tensor>* targets) {
  if (targets == nullptr) {
    for (Entry& entry : entries_) entry.is_target = entry.node->is_leaf;
  } else {
    for (const Tensor& target : *targets) {
      const Edge& edge = edge_of(target);
      target_grads_.push_back(kAbsent);
      if (edge.node->collected_by != id_) continue;
      Entry& entry = entries_[edge.node->position];
      entry.is_target = true;
      target_grads_.back() = entry.first_grad + edge.output;
    }
  }
  for (auto position = order_.rbegin(); position != order_.rend(); ++position) {
    Entry& entry = entries_[*position];
    for (size_t input = 0; input < entry.node->inputs.size(); ++input) {
      const size_t below = input_entries_[entry.first_input + input];
      if (below == kAbsent || !entries_[below].is_wanted()) continue;
      entry.runs = true;
      ++entries_[below].users_left;
    }
  }
  for (const Root& root : roots_) ++entries_[root.entry].users_left;
}

void Pass::check_saved(const Node& node) const {
  if (node.freed) {
    fail(
        "backward has already been through {} and freed what it saved. Pass "
        "{{.retain_graph = true}} to every pass over a graph but the last, or detach() values that "
        "are carried from one step to the next",
        node.description());
  }
  for (const Saved& saved : node.saved) {
    if (saved.array && saved.array.storage->version != saved.version) {
      check_version(*saved.array.storage, saved.version, node.description());
    }
  }
}

std::vector<GradientSink*> Pass::sinks() const {
  std::vector<GradientSink*> sinks;
  for (const Entry& entry : entries_) {
    if (GradientSink* sink = sink_of(*entry.node)) sinks.push_back(sink);
  }
  return sinks;
}

void Pass::run(std::vector<Tensor> seeds, double loss_scale) {
  loss_scale_ = loss_scale;
  Context& context = Context::current();
  Refilled refilled;
  const ScopedValue tracking(tape().refilled, &refilled.regions);
  const ScopedValue depth(tape().passes, tape().passes + 1);
  const ScopedValue keeping(tape().keeps_gradients, feeds_leaves_);
  const ScopedValue recording(tape().grad_enabled, create_graph_);
  const ScopedValue label(context.label, {.op = "backward"});

  for (size_t i = 0; i < roots_.size(); ++i) {
    add_grad(roots_[i].entry, roots_[i].output, roots_[i].type, std::move(seeds[i]));
  }
  for (const Root& root : roots_) release_use(root.entry);
  for (size_t position : order_) {
    const Node& node = *entries_[position].node;
    context.label = {.op = node.op, .module = node.module};
    run_node(position);
  }
}

void Pass::run_node(size_t position) {
  const Entry& entry = entries_[position];
  Node& node = *entry.node;
  const std::span grads(grads_.data() + entry.first_grad, node.output_count());
  if (entry.is_wanted()) call_hooks(entry);
  if (entry.runs && std::ranges::any_of(grads, &Tensor::defined)) {
    if (node.freed) check_saved(node);  // by a pass inside this one
    const Span span(node.op, Phase::backward);
    Backward backward(*this, position);
    node.rule(backward);
  }
  if (!entry.is_target) std::ranges::fill(grads, Tensor());
  if (!entry.runs) return;

  if (retain_graph_) {
    for (Saved& saved : node.saved) {
      if (saved.slot) saved.slot->array = {};
    }
  } else if (!node.saved.empty()) {
    node.saved.clear();
    node.freed = true;
  }
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const size_t below = input_entries_[entry.first_input + input];
    if (below != kAbsent) release_use(below);
  }
}

void Pass::call_hooks(const Entry& entry) {
  // By index and by copy, since a hook may add or remove hooks.
  for (size_t i = 0; i < entry.node->hooks.size(); ++i) {
    const Node::Hook hook = entry.node->hooks[i];
    Tensor& grad = grads_[entry.first_grad + hook.output];
    if (!hook.call || !grad.defined()) continue;
    const Tensor replacement = hook.call(grad);
    if (!replacement.defined()) continue;
    if (replacement.shape() != grad.shape()) {
      fail("a hook on the result of {} turned a gradient of shape {} into one of shape {}",
           entry.node->description(), grad.shape(), replacement.shape());
    }
    grad = replacement.to(grad.dtype());
  }
}

void Pass::release_use(size_t position) {
  Entry& entry = entries_[position];
  if (!entry.node->is_leaf || !entry.is_target || --entry.users_left > 0) return;
  call_hooks(entry);
  if (!feeds_leaves_) return;

  Tensor grad = std::move(grads_[entry.first_grad]);
  const auto leaf = entry.node->leaf.lock();
  if (!leaf) return;
  const ScopedValue category(Context::current().label.category, Category::gradients);
  if (leaf->sink != nullptr) {
    if (grad.defined() && !is_exclusive(grad)) grad = grad.clone();
    leaf->sink->receive(grad.defined() ? std::move(grad.impl()->array) : Array());
  } else if (grad.defined()) {
    add_to_grad(*leaf, loss_scale_ == 1 ? std::move(grad) : mul(grad, 1 / loss_scale_));
  }
}

DType Pass::grad_dtype(size_t position, DType own) const {
  const bool is_summed_by_engine = feeds_leaves_ && own != DType::float32 && position != kAbsent &&
                                   sink_of(*entries_[position].node) != nullptr;
  return is_summed_by_engine ? DType::float32 : own;
}

void Pass::add_grad(size_t position, int output, const TensorType& type, Tensor grad) {
  const DType dtype = grad_dtype(position, type.dtype);
  if (grad.shape() != type.shape) {
    grad = sum_to_shape(grad.to(promote(dtype, grad.dtype())), type.shape);
  }
  if (grad.dtype() != dtype) grad = grad.to(dtype);

  const Entry& entry = entries_[position];
  Tensor& sum = grads_[entry.first_grad + output];
  if (!sum.defined()) {
    sum = std::move(grad);
  } else if (!create_graph_ && is_exclusive(sum)) {
    sum.add_(untransposed(grad));
  } else if (!create_graph_ && is_exclusive(grad)) {
    grad.add_(untransposed(sum));
    sum = std::move(grad);
  } else {
    sum = add(sum, grad);
  }
  if (entry.node->is_leaf) {
    const Label& label = Context::current().label;
    array_of(sum).storage->relabel({Category::gradients, label.op, label.module});
  }
}

size_t Pass::input_entry(size_t position, int input) const {
  const Entry& entry = entries_[position];
  if (input < 0 || input >= entry.node->inputs.size()) fail_no_such_input(*entry.node, input);
  return input_entries_[entry.first_input + input];
}

Tensor Pass::target_gradient(size_t target) const {
  return target_grads_[target] == kAbsent ? Tensor() : grads_[target_grads_[target]];
}

}  // namespace lockstep
