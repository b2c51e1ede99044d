// A tensor's place in the graph: its edge, its gradient and its hooks.
#include <algorithm>

#include "autograd/tape/recompute_hooks.hpp"
#include "autograd/tape/sink.hpp"
#include "autograd/tape/tape_state.hpp"
#include "autograd/tape/tensor_impl.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"

namespace lockstep {
namespace {

TensorImpl& up_to_date(const Tensor& tensor) {
  TensorImpl& impl = impl_of(tensor);
  if (impl.base && impl.base->rewrites != impl.rewrites) follow_base(impl);
  return impl;
}

int add_hook(const Tensor& tensor, std::function<Tensor(const Tensor&)> hook) {
  const Edge& edge = edge_of(tensor);
  // Code that is run again must not hook the original graph a second time.
  if (tape().replay != nullptr && !tape().replay->made(*edge.node)) return -1;
  std::vector<Node::Hook>& hooks = edge.node->hooks;
  const int id = hooks.empty() ? 0 : hooks.back().id + 1;
  // Removed ones go now, unless a pass may be going through them.
  if (tape().passes == 0) std::erase_if(hooks, [](const Node::Hook& each) { return !each.call; });
  hooks.push_back({id, edge.output, std::move(hook)});
  return id;
}

void require_gradient(const Tensor& tensor, const char* call) {
  if (tensor.requires_grad() || tape().replay != nullptr) return;
  fail("{} needs a tensor that requires a gradient; call requires_grad_() on it or on an input",
       call);
}

}  // namespace

const Edge& edge_of(const Tensor& tensor) {
  TensorImpl& impl = up_to_date(tensor);
  if (!impl.edge.node) {
    impl.edge.node = std::make_shared<Node>("a leaf", "");
    impl.edge.node->is_leaf = true;
    impl.edge.node->leaf = tensor.impl();
  }
  return impl.edge;
}

void add_to_grad(TensorImpl& tensor, Tensor gradient) {
  if (is_grad_enabled()) {
    tensor.grad = tensor.grad.defined() ? add(tensor.grad, gradient) : gradient.clone();
  } else if (tensor.grad.defined()) {
    tensor.grad.add_(gradient);
  } else {
    tensor.grad = is_exclusive(gradient) ? std::move(gradient) : gradient.clone();
  }
}

void keep_gradient(const Tensor& tensor) {
  const auto keep = [weak = std::weak_ptr(tensor.impl()),
                     rewrites = tensor.impl()->rewrites](const Tensor& gradient) {
    const auto impl = weak.lock();
    if (impl && impl->rewrites == rewrites && tape().keeps_gradients) add_to_grad(*impl, gradient);
    return Tensor();
  };
  add_hook(tensor, keep);
}

bool Tensor::requires_grad() const {
  const TensorImpl& impl = up_to_date(*this);
  return impl.leaf_requires_grad || impl.has_history();
}

bool Tensor::is_leaf() const { return !up_to_date(*this).has_history(); }

const Tensor& Tensor::requires_grad_(bool on) const {
  if (!is_leaf()) {
    if (on) return *this;
    fail("requires_grad_(false) needs a leaf, but this is a result of {}; use detach()",
         impl_->edge.node->description());
  }
  if (on && !is_floating(dtype())) {
    fail("only floating-point tensors can require a gradient, not {}; convert with to()", dtype());
  }
  if (tape().replay != nullptr) tape().replay->restore_requires_grad_afterwards(*this);
  impl_->leaf_requires_grad = on;
  if (on) impl_->base.reset();
  return *this;
}

Tensor Tensor::grad() const {
  const TensorImpl& impl = impl_of(*this);
  return impl.sink != nullptr ? impl.sink->gradient() : impl.grad;
}

void Tensor::zero_grad() const {
  TensorImpl& impl = impl_of(*this);
  if (impl.sink != nullptr) impl.sink->zero_grad();
  impl.grad = {};
}

void Tensor::retain_grad() const {
  require_gradient(*this, "retain_grad");
  if (is_leaf() || impl_->retains_grad) return;
  impl_->retains_grad = true;
  keep_gradient(*this);
}

Tensor Tensor::detach() const { return wrap(array_of(*this)); }

int Tensor::register_hook(std::function<Tensor(const Tensor&)> hook) const {
  require_gradient(*this, "register_hook");
  if (!hook) fail("register_hook: the function is empty; pass one that can be called");
  // A pass calls copies, which must share a mutable hook's state.
  const auto shared = std::make_shared<decltype(hook)>(std::move(hook));
  return add_hook(*this, [shared](const Tensor& gradient) { return (*shared)(gradient); });
}

void Tensor::remove_hook(int id) const {
  if (tape().replay != nullptr && id < 0) return;
  std::vector<Node::Hook>& hooks = edge_of(*this).node->hooks;
  const auto hook = std::ranges::find(hooks, id, &Node::Hook::id);
  if (hook == hooks.end()) fail("remove_hook: this tensor has no hook {}", id);
  hook->call = nullptr;  // the entry stays for now, so that its id is never given out again
}

}  // namespace lockstep
