#include "autograd/ops/elementwise.hpp"

#include <cmath>

#include "autograd/tape/recompute_hooks.hpp"

namespace lockstep {
namespace {

int kind_of(DType dtype) { return is_floating(dtype) ? 2 : dtype == DType::boolean ? 0 : 1; }

/// What a formula gives for some operands.
struct Result {
  Shape shape;
  DType dtype = DType::boolean;
  bool in_integers;

  Result(const Op& op, Formula formula, const Operands& operands) {
    DType of_numbers = kernels::needs_floats(formula) ? DType::float32 : DType::boolean;
    bool has_tensor = false;
    for (const Operand* operand : operands) {
      if (operand->is_number()) {
        of_numbers = promote(of_numbers, operand->number_type());
        continue;
      }
      const Array& array = array_of(operand->tensor());
      dtype = promote(dtype, array.dtype);
      if (!has_tensor) {
        shape = array.shape;
      } else if (shape != array.shape) {
        shape = broadcast_shapes(op, shape, array.shape);
      }
      has_tensor = true;
    }
    if (!has_tensor) fail_op(op, "all operands are numbers; at least one must be a tensor");
    if (kind_of(of_numbers) > kind_of(dtype)) dtype = of_numbers;
    in_integers = !is_floating(dtype);
    if (dtype == DType::boolean && (formula == Formula::subtract || formula == Formula::negate)) {
      fail_op(op, "bool tensors have no differences; use logical_not or logical_xor, or convert");
    }
    if (kernels::is_predicate(formula)) dtype = DType::boolean;
  }
};

void launch(const Op& op, Formula formula, const Operands& operands, bool in_integers,
            const Array& out) {
  kernels::Elementwise kernel;
  kernel.formula = formula;
  kernel.in_integers = in_integers;
  kernel.operand_count = operands.count;
  kernel.out = acquire(out);
  for (int i = 0; const Operand* operand : operands) {
    auto& [view, real, whole] = kernel.operands[i++];
    if (operand->is_number()) {
      real = static_cast<float>(operand->real());
      whole = operand->whole();
      note_number(op, operand->real());
      continue;
    }
    view = acquire(array_of(operand->tensor()));
    if (view.shape != out.shape) {
      view.strides = broadcast_strides(view.shape, view.strides, out.shape);
      view.shape = out.shape;
    }
  }
  kernels::launch(op.device(), kernel);
}

}  // namespace

Shape broadcast_shapes(const Op& op, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (int axis = -shorter.size(); axis < 0; ++axis) {
    if (result[axis] == 1) {
      result[axis] = shorter[axis];
    } else if (shorter[axis] != 1 && shorter[axis] != result[axis]) {
      fail_op(op,
              "shapes {} and {} do not broadcast: along axis {} the sizes {} and {} must be equal, "
              "or one of them 1",
              a, b, axis, a[axis], b[axis]);
    }
  }
  return result;
}

Shape broadcast_strides(const Shape& from_shape, const Shape& from_strides, const Shape& shape) {
  Shape strides = shape;
  for (int axis = -shape.size(); axis < 0; ++axis) {
    const bool kept = -axis <= from_shape.size() && from_shape[axis] == shape[axis];
    strides[axis] = kept ? from_strides[axis] : 0;
  }
  return strides;
}

Tensor evaluate(const Op& op, Formula formula, const Operands& operands) {
  const Result result(op, formula, operands);
  Tensor out = empty(result.shape, result.dtype, op.device());
  launch(op, formula, operands, result.in_integers, array_of(out));
  return out;
}

Tensor evaluate(const char* name, Formula formula, const Operands& operands) {
  Tensor inputs[3];
  for (int i = 0; i < operands.count; ++i) inputs[i] = operands.each[i]->tensor();
  const Op op(name, std::span(inputs, operands.count));
  return evaluate(op, formula, operands);
}

void require_result_fits(const Op& op, const Tensor& out, Formula formula,
                         const Operands& operands) {
  const Result result(op, formula, operands);
  if (result.shape != out.shape()) {
    fail_op(op, "the result has shape {}, but the tensor has {}; make the operand broadcast to it",
            result.shape, out.shape());
  }
  if (kind_of(result.dtype) > kind_of(out.dtype())) {
    fail_op(op, "the result is {}, which a tensor of {} cannot hold; convert it first with to()",
            result.dtype, out.dtype());
  }
}

void evaluate_into(const Op& op, const Tensor& out, Formula formula, const Operands& operands) {
  launch(op, formula, operands, !is_floating(out.dtype()), array_of(out));
}

Operand number_for(const Tensor& x, double value) {
  if (is_floating(x.dtype()) || value != std::trunc(value) || std::abs(value) >= 0x1p63) {
    return value;
  }
  if (x.dtype() == DType::boolean && (value == 0 || value == 1)) return value == 1;
  return static_cast<int64_t>(value);
}

Operand bound_for(const Tensor& x, double value) {
  if (is_floating(x.dtype()) || !std::isinf(value)) return number_for(x, value);
  return value < 0 ? INT64_MIN : INT64_MAX;
}

void require_mask(const Op& op, const Tensor& mask) {
  if (mask.dtype() != DType::boolean) {
    fail_op(op, "the mask is {}, not bool; make one with a comparison, such as `mask != 0`",
            mask.dtype());
  }
}

}  // namespace lockstep
