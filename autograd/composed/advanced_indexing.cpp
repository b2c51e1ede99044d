#include "lockstep/autograd/ops/advanced_indexing.hpp"

#include <algorithm>

#include "autograd/composed/operands.hpp"
#include "autograd/ops/elementwise.hpp"
#include "autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/autograd/ops/shape.hpp"

namespace lockstep {
namespace {

using indexing::Subscript;

/// What subscripts choose from a tensor.
class Subscripted {
 public:
  Subscripted(const char* op, const Tensor& x, std::span<const Subscript> subscripts)
      : op_(op), view_(x) {
    int unnamed_axes = x.dim();
    int ellipses = 0;
    for (const Subscript& subscript : subscripts) {
      unnamed_axes -= axes_taken(subscript);
      ellipses += std::holds_alternative<indexing::EllipsisTag>(subscript) ? 1 : 0;
    }
    if (unnamed_axes < 0) {
      refuse(op_, "the subscripts take {} axes, but the shape is {}", x.dim() - unnamed_axes,
             x.shape());
    }
    if (ellipses > 1) refuse(op_, "Ellipsis stands {} times; give it at most once", ellipses);
    int axis = 0;
    for (const Subscript& subscript : subscripts) {
      if (const auto* position = std::get_if<int64_t>(&subscript)) {
        view_ = view_.select(axis, *position);
      } else if (const auto* slice = std::get_if<indexing::Slice>(&subscript)) {
        view_ = view_.slice(axis++, slice->start, slice->end, slice->step);
      } else if (const auto* tensor = std::get_if<Tensor>(&subscript)) {
        axis = add_tensor(*tensor, axis);
      } else if (std::holds_alternative<std::nullopt_t>(subscript)) {
        view_ = view_.unsqueeze(axis++);
      } else {
        axis += unnamed_axes;
      }
    }
    if (!axes_.empty()) bring_axes_together();
  }

  Tensor read() const {
    if (axes_.empty()) return view_;
    const Tensor source = joined();
    return index_select(source, first_axis_, offsets_.flatten()).reshape(result_shape());
  }

  void write(const Operand& operand, bool accumulate) const {
    Tensor values = operand.is_number() ? zeros({}, operand.number_type(), view_.device()) + operand
                                        : operand.tensor();
    const Shape shape = result_shape();
    while (values.dim() > shape.size() && values.size(0) == 1) values = values.squeeze(0);
    if (broadcast_shapes(Op(op_, {}), values.shape(), shape) != shape) {
      refuse(op_, "values of shape {} do not broadcast to {}, the part chosen", values.shape(),
             shape);
    }
    values = values.to(view_.dtype()).expand(shape);
    if (axes_.empty()) {
      accumulate ? view_.add_(values) : view_.copy_(values);
      return;
    }
    const Tensor before = joined();
    Shape slices = before.shape();
    slices[first_axis_] = offsets_.numel();
    const Tensor places = along_axis(offsets_, first_axis_, before.dim()).expand(slices);
    const Tensor source = values.reshape(slices);
    const Tensor after = accumulate ? scatter_add(before, first_axis_, places, source)
                                    : scatter(before, first_axis_, places, source);
    view_.copy_(after.reshape(view_.shape()));
  }

 private:
  static int axes_taken(const Subscript& subscript) {
    if (const auto* tensor = std::get_if<Tensor>(&subscript)) {
      return tensor->dtype() == DType::boolean ? tensor->dim() : 1;
    }
    return std::holds_alternative<int64_t>(subscript) ||
                   std::holds_alternative<indexing::Slice>(subscript)
               ? 1
               : 0;
  }

  /// Returns the next axis.
  int add_tensor(const Tensor& subscript, int axis) {
    if (subscript.dtype() == DType::int64 || subscript.dtype() == DType::int32) {
      add_positions(subscript.to(DType::int64), axis);
      return axis + 1;
    }
    if (subscript.dtype() != DType::boolean) {
      refuse(op_, "a subscript is {}; convert it to int64, or to bool for a mask",
             subscript.dtype());
    }
    if (subscript.dim() == 0) view_ = view_.unsqueeze(axis);
    const Tensor mask = subscript.dim() == 0 ? subscript.unsqueeze(0) : subscript;
    const Shape covered(view_.shape().begin() + axis, view_.shape().begin() + axis + mask.dim());
    if (mask.shape() != covered) {
      refuse(op_, "the mask has shape {}, but the axes that it covers {}", mask.shape(), covered);
    }
    for (const Tensor& positions : unbind(nonzero(mask), 1)) add_positions(positions, axis++);
    return axis;
  }

  void add_positions(const Tensor& given, int axis) {
    const int64_t size = view_.size(axis);
    const Tensor from_end = logical_and(given < 0, given >= -size);
    const Tensor positions = where(from_end, given + size, given);
    // In the joint offset, an index past its own axis would pass for another element.
    Shape line;
    while (line.size() <= axis) line.push_back(line.size() == axis ? -1 : 1);
    const Tensor probes = positions.reshape(line);
    line[axis] = size;
    gather_for(op_, zeros({}, DType::uint8, view_.device()).expand(line), axis, probes);

    if (!axes_.empty()) broadcast_shapes(Op(op_, {}), offsets_.shape(), positions.shape());
    offsets_ = axes_.empty() ? positions : offsets_ * size + positions;
    axes_.push_back(axis);
  }

  /// Axes that tensors index stay in their place if they are neighbours, and otherwise go first.
  void bring_axes_together() {
    first_axis_ = static_cast<int>(axes_[0]);
    if (axes_[-1] - axes_[0] + 1 == axes_.size()) return;
    Shape order = axes_;
    for (int axis = 0; axis < view_.dim(); ++axis) {
      if (std::ranges::count(axes_, axis) == 0) order.push_back(axis);
    }
    view_ = view_.permute(order);
    first_axis_ = 0;
  }

  Tensor joined() const { return view_.flatten(first_axis_, first_axis_ + axes_.size() - 1); }

  Shape result_shape() const {
    Shape shape = view_.shape();
    if (axes_.empty()) return shape;
    for (int i = 0; i < axes_.size(); ++i) shape.erase(first_axis_);
    for (int i = 0; i < offsets_.dim(); ++i) shape.insert(first_axis_ + i, offsets_.size(i));
    return shape;
  }

  const char* op_;
  Tensor view_;     // after the subscripts that are no tensors
  Shape axes_;      // that tensors index
  Tensor offsets_;  // within those axes, taken as one
  int first_axis_ = 0;
};

}  // namespace

Tensor index(const Tensor& x, std::span<const Subscript> subscripts) {
  return Subscripted("index", x, subscripts).read();
}

void index_put_(const Tensor& x, std::span<const Subscript> subscripts, const Operand& values,
                bool accumulate) {
  Subscripted("index_put", x, subscripts).write(values, accumulate);
}

Tensor index_put(const Tensor& x, indexing::Subscripts subscripts, const Operand& values,
                 bool accumulate) {
  Tensor result = x.clone();
  index_put_(result, subscripts, values, accumulate);
  return result;
}

Tensor masked_scatter(const Tensor& input, const Tensor& mask, const Tensor& source) {
  require_mask(Op("masked_scatter", {}), mask);
  const Shape shape = broadcast_shapes(Op("masked_scatter", {}), input.shape(), mask.shape());
  const Tensor holds = mask.expand(shape).flatten();
  if (source.numel() == 0 && any(holds).item<int64_t>() == 0) return input.expand(shape).clone();
  const Tensor places = where(holds, cumsum(holds, 0) - 1, 0);
  const Tensor taken = gather_for("masked_scatter", source.flatten(), 0, places);
  return where(mask, taken.reshape(shape).to(input.dtype()), input);
}

}  // namespace lockstep
