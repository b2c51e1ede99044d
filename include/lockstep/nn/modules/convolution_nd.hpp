// Convolutional layers for sequences and volumes. Options and first values are as for Conv2d.
#pragma once

#include "lockstep/autograd/ops/padding.hpp"
#include "lockstep/autograd/ops/size3d.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep {

struct Conv1dOptions {
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  PaddingMode padding_mode = PaddingMode::zeros;
};

class Conv1d : public Module<Conv1d> {
 public:
  Conv1d(int64_t in_channels, int64_t out_channels, int64_t kernel_size,
         const Conv1dOptions& options = {});

  Tensor forward(const Tensor& x);

  Tensor weight;  // [out_channels, in_channels / groups, size]
  Tensor bias;    // [out_channels], or undefined

 private:
  Conv1dOptions options_;
};

class ConvTranspose1d : public Module<ConvTranspose1d> {
 public:
  ConvTranspose1d(int64_t in_channels, int64_t out_channels, int64_t kernel_size,
                  const Conv1dOptions& options = {}, int64_t output_padding = 0);

  Tensor forward(const Tensor& x);

  Tensor weight;  // [in_channels, out_channels / groups, size]
  Tensor bias;    // [out_channels], or undefined

 private:
  Conv1dOptions options_;
  int64_t output_padding_;
};

struct Conv3dOptions {
  Size3d stride = 1;
  Size3d padding = 0;
  Size3d dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  PaddingMode padding_mode = PaddingMode::zeros;
  bool winograd = true;
};

class Conv3d : public Module<Conv3d> {
 public:
  Conv3d(int64_t in_channels, int64_t out_channels, Size3d kernel_size,
         const Conv3dOptions& options = {});

  Tensor forward(const Tensor& x);

  Tensor weight;  // [out_channels, in_channels / groups, depth, height, width]
  Tensor bias;    // [out_channels], or undefined

 private:
  Conv3dOptions options_;
};

class ConvTranspose3d : public Module<ConvTranspose3d> {
 public:
  ConvTranspose3d(int64_t in_channels, int64_t out_channels, Size3d kernel_size,
                  const Conv3dOptions& options = {}, Size3d output_padding = 0);

  Tensor forward(const Tensor& x);

  Tensor weight;  // [in_channels, out_channels / groups, depth, height, width]
  Tensor bias;    // [out_channels], or undefined

 private:
  Conv3dOptions options_;
  Size3d output_padding_;
};

}  // namespace lockstep
