// How every op is written, the library's and yours:
//
//   Tensor cube(const Tensor& x) {
//     Op op("cube", {x});
//     op.save(x);
//     return op.finish(x * x * x, [](Backward& b) {
//       b.set_grad(0, b.grad() * 3 * square(b.saved(0)));
//     });
//   }
#pragma once

#include <span>

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

class Node;
class Pass;

/// What a backward rule sees. A rule made of ops can be differentiated again.
class Backward {
 public:
  /// The gradient of an output; zeros where the pass did not reach that output.
  Tensor grad(int output = 0) const;
  /// What the op saved, in the order of saving.
  Tensor saved(int slot) const;
  /// The same as memory that the rule may overwrite: a copy if anything else still needs it.
  Tensor take_saved(int slot);

  bool needs_grad(int input) const;
  const Shape& input_shape(int input) const;
  /// The type in which an input's gradient is summed: its own, or fp32 for a 16-bit parameter.
  DType grad_dtype(int input) const;
  /// Gives an input its gradient. It is summed over broadcast axes and converted as needed, and
  /// dropped if the input needs none.
  void set_grad(int input, Tensor grad);
  /// The gradient that an input has from later ops, where the rule may add to it in place;
  /// otherwise undefined. A rule that takes it must include it in its set_grad().
  Tensor take_partial_grad(int input);

  /// Whether the pass is itself recorded. If so, a rule must use ops, not bare kernels.
  bool create_graph() const;
  /// For a rule that cannot be differentiated: throws, naming the op, if the pass is recorded.
  void refuse_create_graph() const;

 private:
  friend class Pass;
  Backward(Pass& pass, size_t position) : pass_(pass), position_(position) {}

  Pass& pass_;
  size_t position_;
};

/// A rule must not capture tensors: save them, so that they are guarded, freed and recomputed.
using BackwardRule = std::function<void(Backward&)>;

/// One call of a differentiable function. Nothing else is recorded while it lives.
class Op {
 public:
  /// `name` must last for ever, as a literal does. Inputs may be undefined, and the defined ones
  /// must share a device.
  Op(const char* name, std::initializer_list<Tensor> inputs)
      : Op(name, std::span(inputs.begin(), inputs.size())) {}
  Op(const char* name, std::span<const Tensor> inputs);
  ~Op();
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;

  /// Whether any input needs a gradient; if none does, saving does nothing.
  bool recording() const { return node_ != nullptr; }
  bool needs_grad(int input) const;
  Device device() const { return device_; }

  /// Keeps an input, an output or any other finished values for the rule. Pass an undefined tensor
  /// for a slot that the rule will not read. Save inputs before computing: recompute stops at its
  /// last save.
  void save(const Tensor& tensor);

  /// Ties the outputs to the inputs. Outputs that are not floating-point have no gradient.
  Tensor finish(Tensor output, BackwardRule rule);
  std::vector<Tensor> finish(std::vector<Tensor> outputs, BackwardRule rule);

  /// Throws an Error that starts with the op and its module.
  [[noreturn]] void fail(const std::string& message) const;

 private:
  void attach(std::span<Tensor> outputs, BackwardRule rule);
  void close();

  const char* name_;
  std::shared_ptr<Node> node_;
  Device device_;
  const char* outer_op_;
  bool grad_was_enabled_;
  bool open_ = true;
};

}  // namespace lockstep
