// The output layer for only the rows that have a target. In a fine-tune, prompts and padding have
// none.
#include <algorithm>
#include <cstring>

#include "kernels/loss/output_loss.hpp"

namespace lockstep::kernels {
namespace {

View first_rows(View view, int64_t rows) {
  if (view) view.shape[0] = rows;
  return view;
}

/// Moves the first `kept` rows of a contiguous fp32 result to where their targets are, and clears
/// the others.
void spread_rows(const OutputLoss& k, int64_t kept, const View& result, int64_t width) {
  float* rows = result.data<float>();
  for (int64_t row = k.hidden.shape[0] - 1; result && row >= kept; --row) {
    if (k.targets.data<int64_t>()[row] == k.ignore_index) {
      std::fill_n(rows + row * width, width, 0.0F);
    } else {
      std::copy_n(rows + --kept * width, width, rows + row * width);
    }
  }
}

void output_loss_of_target_rows(const OutputLoss& k, Stream& /*stream*/) {
  const int64_t rows = k.hidden.shape[0];
  const int64_t width = k.hidden.shape[1];
  const int64_t* targets = k.targets.data<int64_t>();
  const int64_t kept = rows - std::count(targets, targets + rows, k.ignore_index);
  // The kept rows and their targets go where the others' logits would have been. Where that is too
  // little room, there is also little to gain.
  const int64_t row_bytes = width * element_size(k.hidden.dtype);
  const int64_t logit_bytes = k.logits.strides[0] * int64_t{sizeof(float)};
  if (kept * (row_bytes + int64_t{sizeof(int64_t)}) >= (rows - kept) * logit_bytes) {
    return output_loss_by_steps(Device::cpu, k);
  }
  OutputLoss dense = k;
  for (View* view : {&dense.hidden, &dense.targets, &dense.logits, &dense.grad_logits,
                     &dense.losses, &dense.grad_hidden}) {
    *view = first_rows(*view, kept);
  }
  dense.targets.address = k.logits.data<std::byte>() + kept * logit_bytes;
  dense.hidden.address = dense.targets.data<int64_t>() + kept;
  for (int64_t row = 0, next = 0; row < rows; ++row) {
    if (targets[row] == k.ignore_index) continue;
    std::memcpy(dense.hidden.data<std::byte>() + next * row_bytes,
                k.hidden.data<std::byte>() + row * row_bytes, row_bytes);
    dense.targets.data<int64_t>()[next++] = targets[row];
  }
  count_kernel_operations(dense.operations() - k.operations());
  output_loss_by_steps(Device::cpu, dense);
  spread_rows(k, kept, k.losses, 1);
  spread_rows(k, kept, k.grad_hidden, width);
}

const Register<OutputLoss> registered_output_loss(Device::cpu, output_loss_of_target_rows);

}  // namespace
}  // namespace lockstep::kernels
