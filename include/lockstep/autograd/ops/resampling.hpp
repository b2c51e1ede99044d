// Reading sequences, images and volumes between their elements.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// `linear` serves any number of axes; PyTorch's names for two and three are the same mode.
enum class Interpolation : uint8_t {
  nearest,
  nearest_exact,
  linear,
  bicubic,
  area,
  bilinear = linear,
  trilinear = linear
};

struct InterpolateOptions {
  /// Give one of these two, with a value for each axis after the channels, or one for all.
  Shape size;
  std::vector<double> scale_factor;
  Interpolation mode = Interpolation::nearest;
  /// For `linear` and `bicubic`: the corner elements' centres stay in place, not their outer edges.
  bool align_corners = false;
  /// For `linear` and `bicubic`: shrinking widens the filter, as in Pillow.
  bool antialias = false;
};

/// Resizes [N, C, ...] along its one to three further axes.
Tensor interpolate(const Tensor& input, const InterpolateOptions& options);

enum class GridPadding : uint8_t { zeros, border, reflection };

struct GridSampleOptions {
  /// Or `nearest`, or `bicubic`.
  Interpolation mode = Interpolation::bilinear;
  GridPadding padding_mode = GridPadding::zeros;
  bool align_corners = false;
};

/// Reads `input` [N, C, H, W] at the points (x, y) of `grid` [N, P, Q, 2], where the image spans -1
/// to 1, and gives [N, C, P, Q]. Volumes take points (x, y, z).
Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampleOptions& options = {});

/// The grid that applies `theta`, [N, 2, 3] or [N, 3, 4], for a result of the shape `size`.
Tensor affine_grid(const Tensor& theta, const Shape& size, bool align_corners = false);

}  // namespace lockstep
