// Changes in place. copy_() is the only recorded one: it gives the tensor that owns the memory a
// new history, which that tensor's views then follow.
#include "autograd/tape/master_copy.hpp"
#include "autograd/tape/recompute_hooks.hpp"
#include "autograd/tape/tape_state.hpp"
#include "autograd/tape/tensor_impl.hpp"
#include "kernels/copy/copy.hpp"
#include "lockstep/autograd/grad.hpp"
#include "runtime/scoped_value.hpp"

namespace lockstep {
namespace {

// Where a view lies in its base.
struct Window {
  Shape base_shape;
  Shape base_strides;
  Shape shape;
  Shape strides;
  int64_t offset;

  explicit Window(const TensorImpl& view)
      : base_shape(view.base->array.shape),
        base_strides(view.base->array.strides),
        shape(view.array.shape),
        strides(view.array.strides),
        offset(view.array.offset - view.base->array.offset) {}

  // A copy of `x`, which has the base's shape, with the base's strides too.
  Array laid_out(const Tensor& x) const {
    int64_t extent = 1;
    for (int axis = 0; axis < base_shape.size(); ++axis) {
      extent += (base_shape[axis] - 1) * base_strides[axis];
    }
    Array copy = Array::empty({x.numel() == 0 ? 0 : extent}, x.dtype(), x.device());
    copy.shape = base_shape;
    copy.strides = base_strides;
    kernels::launch(x.device(), kernels::Copy{acquire(x), acquire(copy)});
    return copy;
  }
  Array in(const Array& base) const { return {base.storage, shape, strides, offset, base.dtype}; }

  // The same without the repeats of broadcast axes.
  Window distinct() const {
    Window window = *this;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (strides[axis] == 0 && shape[axis] > 1) window.shape[axis] = 1;
    }
    return window;
  }
};

BackwardRule read_rule(const Window& window);
BackwardRule write_rule(const Window& window);

Tensor read_window(const Tensor& x, const Window& window) {
  Op op("view", {x});
  return op.finish(wrap(window.in(window.laid_out(x))).clone(), read_rule(window));
}

Tensor write_window(const Tensor& x, const Tensor& value, const Window& window) {
  Op op("copy_", {x, value});
  const Array result = window.laid_out(x);
  kernels::launch(x.device(), kernels::Copy{acquire(value), acquire(window.in(result))});
  return op.finish(wrap(result), write_rule(window));
}

BackwardRule read_rule(const Window& window) {
  return [window](Backward& b) {
    const Window distinct = window.distinct();
    Shape repeated;
    for (int axis = 0; axis < window.shape.size(); ++axis) {
      if (distinct.shape[axis] != window.shape[axis]) repeated.push_back(axis);
    }
    const Tensor grad = repeated.empty() ? b.grad() : b.grad().sum(repeated, true);
    const Tensor blank = zeros(window.base_shape, grad.dtype(), grad.device());
    b.set_grad(0, write_window(blank, grad, distinct));
  };
}

BackwardRule write_rule(const Window& window) {
  return [window](Backward& b) {
    const Tensor grad = b.grad();
    if (b.needs_grad(1)) b.set_grad(1, read_window(grad, window));
    if (!b.needs_grad(0)) return;
    b.set_grad(0, write_window(grad, zeros(window.shape, grad.dtype(), grad.device()), window));
  };
}

void overwrite_rule(Backward& b) {
  if (b.needs_grad(1)) {
    b.set_grad(1, b.grad());
  } else {
    b.set_grad(0, zeros_like(b.grad()));
  }
}

Tensor owner_of(const Tensor& tensor) {
  return impl_of(tensor).base ? Tensor(tensor.impl()->base) : tensor;
}

void require_distinct_elements(const Array& array) {
  for (int axis = 0; axis < array.shape.size(); ++axis) {
    if (array.strides[axis] == 0 && array.shape[axis] > 1) {
      fail("cannot write in place to an expanded tensor, whose elements share memory; clone() it");
    }
  }
}

}  // namespace

Tensor finish_view(Op& op, const Tensor& base, Array view, BackwardRule rule) {
  Tensor result;
  {
    const ScopedValue unchecked(tape().detect_anomaly, false);  // the memory may be unset
    result = op.finish(wrap(std::move(view)), std::move(rule));
  }
  if (is_grad_enabled()) {
    result.impl()->base = owner_of(base).impl();
    result.impl()->rewrites = result.impl()->base->rewrites;
  }
  return result;
}

void follow_base(TensorImpl& view) {
  if (const auto& storage = view.base->array.storage; storage != view.array.storage) {
    fail(
        "this view of the parameter '{}' was made before its engine, and still shows the old "
        "values. Make the view where it is used, such as in forward",
        storage->name);
  }
  view.rewrites = view.base->rewrites;
  const Tensor base(view.base);
  if (!base.requires_grad() || !is_floating(view.array.dtype)) return;
  auto node = std::make_shared<Node>("view", "");
  node->inputs.push_back({edge_of(base), {base.shape(), base.dtype(), base.device()}, true});
  node->rule = read_rule(Window(view));
  view.edge = {std::move(node), 0};
}

void mark_written(const Tensor& tensor) {
  Storage& storage = *array_of(tensor).storage;
  ++storage.version;
  if (storage.provider() != nullptr) storage.provider()->written();
}

bool write_is_recorded(const Tensor& target, const Tensor& other) {
  require_distinct_elements(array_of(target));
  if (tape().replay != nullptr) tape().replay->check_write(*array_of(target).storage);
  // Recompute must repeat the original calls, whatever requires a gradient by now.
  const bool in_checkpoint = tape().region != nullptr || tape().replay != nullptr;
  return is_grad_enabled() && is_floating(target.dtype()) &&
         (in_checkpoint || target.requires_grad() || owner_of(target).requires_grad() ||
          (other.defined() && other.requires_grad()));
}

const Tensor& Tensor::copy_(const Tensor& source) const {
  const bool recorded = write_is_recorded(*this, source);
  const Tensor owner = owner_of(*this);
  if (recorded && owner.impl()->leaf_requires_grad) {
    fail(
        "a leaf that requires a gradient cannot be changed in place while recording; do it under "
        "NoGrad, or change a clone()");
  }
  if (!recorded && source.dtype() != dtype() && master_copy_of(*this) != nullptr) {
    copy_to_master_of(*this, source);
    return *this;
  }
  const Tensor value = source.to(device()).expand(shape());
  Op op("copy_", {owner, value});
  const bool overlaps = array_of(value).storage == impl_->array.storage;
  const View target = acquire(*this);
  kernels::launch(device(), kernels::Copy{acquire(overlaps ? value.clone() : value), target});
  mark_written(*this);
  if (!recorded || !op.recording()) return *this;

  const ScopedValue unchecked(tape().detect_anomaly, false);  // the rest of the owner may be unset
  const Tensor rewritten =
      op.finish(owner.detach(), impl_->base ? write_rule(Window(*impl_)) : overwrite_rule);
  TensorImpl& impl = *owner.impl();
  impl.edge = rewritten.impl()->edge;
  ++impl.rewrites;
  if (impl.retains_grad) keep_gradient(owner);
  return *this;
}

}  // namespace lockstep
