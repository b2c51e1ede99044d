#include "autograd/ops/unary.hpp"

namespace lockstep {

Tensor UnaryOp::operator()(const Tensor& x, std::optional<double> parameter) const {
  Op op(name, {x});
  if (saves == Saves::input) op.save(x);
  Tensor out = parameter ? evaluate(op, formula, {x, number_for(x, *parameter)})
                         : evaluate(op, formula, {x});
  if (saves == Saves::output) op.save(out);
  return op.finish(std::move(out), [this, value = parameter.value_or(0)](Backward& b) {
    if (fused_gradient && !b.create_graph()) {
      b.set_grad(0, evaluate(name, *fused_gradient, {b.saved(0), b.grad(), value}));
    } else {
      b.set_grad(0, gradient(b.grad(), b.saved(0), value));
    }
  });
}

}  // namespace lockstep
