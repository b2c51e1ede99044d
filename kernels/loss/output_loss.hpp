// An output layer with cross-entropy. A scalar is a view of one fp32 element, so that the host need
// not wait for it.
#pragma once

#include "kernels/launch.hpp"

namespace lockstep::kernels {

/// share = 1 / the number of targets that are not ignored, or 0 where all are. A target that is
/// neither ignored nor a class is an error.
struct TargetShare {
  static constexpr const char* kName = "target_share";
  View targets;  // contiguous int64
  int64_t ignore_index;
  int64_t classes;
  View share;  // a scalar
};

/// losses[row] = log(Σ exp(logits[row])) - logits[row, target], and
/// grad_logits[row] = (softmax(logits[row]) - one_hot(target)) × factor.
/// Both are exactly 0 in ignored rows.
struct RowCrossEntropy {
  static constexpr const char* kName = "row_cross_entropy";
  View logits;   // fp32 [rows, classes] with a last stride of 1; it may be overwritten
  View targets;  // contiguous int64 [rows], which TargetShare has checked
  int64_t ignore_index;
  View losses;       // contiguous fp32 [rows]
  View grad_logits;  // optional; `logits` itself, or a 16-bit array of that shape
  View factor;       // a scalar
  /// Above 0, each logit x first becomes softcap × tanh(x / softcap). The gradient is that of x.
  float softcap = 0;
};

/// RowCrossEntropy of hidden · weightᵀ, and that gradient carried on to the two operands.
struct OutputLoss {
  static constexpr const char* kName = "output_loss";
  View hidden;  // contiguous [rows, width]
  View weight;  // contiguous [classes, width], of the same type
  View targets;
  int64_t ignore_index;
  View factor;
  View logits;       // workspace, as in RowCrossEntropy, with rows padded to 16 elements
  View grad_logits;  // likewise, in the type of `weight`; present if a gradient is
  View losses;
  View grad_hidden;  // optional, contiguous fp32
  View grad_weight;  // likewise
  bool adds_to_grad_weight;
  float softcap = 0;

  double operations() const {
    const double products = 1 + (grad_hidden ? 1 : 0) + (grad_weight ? 1 : 0);
    return 2 * products * static_cast<double>(hidden.shape[0]) *
           static_cast<double>(weight.numel());
  }
};

/// OutputLoss by other kernels, for any back end.
void output_loss_by_steps(Device device, const OutputLoss& k);
/// Its last step, from `grad_logits`. `hidden` takes the place of the kernel's.
void multiply_out_gradients(Device device, const OutputLoss& k, const View& hidden);

/// to = from × factor, for contiguous arrays of one size. Where they are the same memory and the
/// factor is 1, it costs nothing.
struct ScaleBy {
  static constexpr const char* kName = "scale_by";
  View from;    // fp32
  View factor;  // a scalar
  View to;      // of any floating-point type
};

}  // namespace lockstep::kernels
