// Convolutions of sequences and of volumes. They run on conv2d's kernels, and follow its rules.
#pragma once

#include "lockstep/autograd/ops/size3d.hpp"
#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

struct Conv1dOpOptions {
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  int64_t groups = 1;
};

/// `input` is [N, C, L] or [C, L], and `weight` is [K, C / groups, S].
Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              const Conv1dOpOptions& options = {});
/// `weight` is [C, K / groups, S].
Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const Conv1dOpOptions& options = {}, int64_t output_padding = 0);

struct Conv3dOpOptions {
  Size3d stride = 1;
  Size3d padding = 0;
  Size3d dilation = 1;
  int64_t groups = 1;
  /// As for conv2d.
  bool winograd = true;
};

/// `input` is [N, C, D, H, W] or [C, D, H, W], and `weight` is [K, C / groups, T, R, S]. It holds T
/// copies of the input.
Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              const Conv3dOpOptions& options = {});
/// `weight` is [C, K / groups, T, R, S].
Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const Conv3dOpOptions& options = {}, Size3d output_padding = 0);

struct UnfoldOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
};

/// The windows of [N, C, H, W] as columns: [N, C × R × S, windows]. N may be left out.
Tensor unfold(const Tensor& input, Size2d kernel_size, const UnfoldOptions& options = {});
/// Adds such columns up to images of `output_size`.
Tensor fold(const Tensor& columns, Size2d output_size, Size2d kernel_size,
            const UnfoldOptions& options = {});

}  // namespace lockstep
