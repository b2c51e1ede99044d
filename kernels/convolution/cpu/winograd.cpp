// At each of the 36 points of a transformed tile, the layer is one matrix product of tiles by
// channels with channels by filters. A thread takes a block of tiles through all three stages
// while it is in cache.
#include "kernels/convolution/cpu/winograd.hpp"

#include "kernels/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/cpu/winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/convolution/cpu/winograd_tiles-inl.hpp"
#include "kernels/matmul/cpu/gemm_tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace winograd {
namespace {

using cpu::even_part;
using cpu::full_block;

constexpr int64_t kTaps = 9;
constexpr int64_t kBlockChannels = 64;
constexpr int64_t kForwardTiles = 24;
constexpr int64_t kGradientTiles = 32;

/// Multiplies [rows, tile.depth] of `a` into all columns of `out`, at each point.
void multiply_points(Tile tile, int64_t rows, const Matrices& a, const Matrices& b,
                     const Matrices& out, bool add) {
  tile.b_step = b.width;
  tile.out_stride = tile.addend_stride = out.width;
  tile.alpha = 1;
  for (int point = 0; point < kAllPoints; ++point) {
    for (int64_t row = 0, count = 0; row < rows; row += count) {
      const int64_t left = rows - row;
      count = left <= kTileRows ? left : left <= kTileRows + 2 ? 4 : kTileRows;
      tile.a = a.at(point) + row * tile.a_row_stride;
      for (int64_t column = 0; column < out.width; column += kTileColumns) {
        tile.b = b.at(point) + column;
        tile.out = out.at(point) + row * out.width + column;
        tile.addend = add ? tile.out : nullptr;
        run_tile(tile, count, std::min(kTileColumns, out.width - column));
      }
    }
  }
}

/// A row for each channel and a column for each of `filters`. For the input's gradient, channels
/// and filters change places, and the taps are mirrored.
void read_filters(const View& weight, bool backward, Range filters, const Matrices& to) {
  constexpr int64_t kChannels = 16;
  constexpr int64_t kRun = std::max(kChannels, kLanes) * kTaps;
  const int64_t channels = weight.shape[backward ? 0 : 1];
  HWY_ALIGN float runs[kChannels][kRun];
  HWY_ALIGN float taps[kChannels * kTaps][kLanes];
  for (int64_t f = 0; f < filters.count; f += kLanes) {
    const int64_t lanes = std::min(kLanes, filters.count - f);
    for (int64_t c = 0; c < channels; c += kChannels) {
      const Range own{filters.first + f, lanes};
      const Range summed{c, std::min(kChannels, channels - c)};
      const auto [rows, columns] = backward ? std::pair(summed, own) : std::pair(own, summed);
      if (lanes < kLanes) std::fill_n(runs[0], kChannels * kRun, 0.0F);
      for (int64_t row = 0; row < rows.count; ++row) {
        const int64_t offset = ((rows.first + row) * weight.shape[1] + columns.first) * kTaps;
        to_floats(element_address(weight, offset), weight.dtype, runs[row], columns.count * kTaps);
      }
      if (!backward) transpose_lanes(runs[0], kRun, summed.count * kTaps, taps[0], kLanes);
      for (int64_t i = 0; i < summed.count; ++i) {
        if (backward) transpose_lanes(runs[i], kTaps, kTaps, taps[i * kTaps + kTaps - 1], -kLanes);
        transform<FromFilter>({taps[i * kTaps], 3 * kLanes, kLanes}, to.element(c + i, f));
      }
    }
  }
}

void write_filter_grads(const Matrices& from, Range channels, Range filters, int64_t all_channels,
                        float* to) {
  HWY_ALIGN float taps[kBlockChannels * kTaps][kLanes] = {};
  HWY_ALIGN float runs[kLanes][kBlockChannels * kTaps];
  for (int64_t f = 0; f < filters.count; f += kLanes) {
    for (int64_t c = 0; c < channels.count; ++c) {
      transform<ToFilterGrad>(from.element(c, f), {taps[c * kTaps], 3 * kLanes, kLanes});
    }
    for (int64_t i = 0; i < channels.count * kTaps; i += kLanes) {
      transpose_lanes(taps[i], kLanes, kLanes, runs[0] + i, kBlockChannels * kTaps);
    }
    for (int64_t lane = 0; lane < std::min(kLanes, filters.count - f); ++lane) {
      std::copy_n(runs[lane], channels.count * kTaps,
                  to + ((filters.first + f + lane) * all_channels + channels.first) * kTaps);
    }
  }
}

int64_t rows_in_block(const Tiling& tiling, int64_t tiles) {
  return std::max<int64_t>(tiles / tiling.columns, 1);
}

}  // namespace
}  // namespace winograd

void winograd_correlate(const Conv& k, bool backward) {
  using namespace winograd;
  const Tiling tiling(k.output.shape);
  const int64_t channels = k.input.shape[1];
  const int64_t all_rows = k.input.shape[0] * tiling.rows;
  const int64_t most_rows = rows_in_block(tiling, kForwardTiles);
  const int64_t blocks = ceil_div(all_rows, most_rows);
  parallel_for(
      ceil_div(k.output.shape[1], kBlockChannels) * blocks, 1, [&](int64_t begin, int64_t end) {
        const Matrices inputs(kInputsSlot, most_rows * tiling.columns, channels);
        for (int64_t item = begin; item < end; ++item) {
          const Range filters = full_block(k.output.shape[1], kBlockChannels, item / blocks);
          const Matrices weights(kFiltersSlot, channels, filters.count);
          if (item == begin || item % blocks == 0)
            read_filters(k.weight, backward, filters, weights);
          const Range rows = full_block(all_rows, most_rows, item % blocks);
          const int64_t tiles = rows.count * tiling.columns;
          const Matrices outputs(kOutputsSlot, tiles, filters.count);
          read_tiles<FromInput>(k.input, k.geometry.padding, tiling, rows, {0, channels}, inputs);
          multiply_points({.depth = channels, .a_row_stride = inputs.width, .a_step = 1}, tiles,
                          inputs, weights, outputs, false);
          write_tiles(outputs, k.bias, tiling, rows, filters, k.output);
        }
      });
}

void winograd_sum_images(const ConvWeightGrad& k) {
  using namespace winograd;
  const Shape& shape = k.grad_weight.shape;
  const Tiling tiling(k.grad_output.shape);
  const int64_t most_rows = rows_in_block(tiling, kGradientTiles);
  const int64_t chunks = k.partial_sums.shape[0] + 1;
  const int64_t channel_blocks = ceil_div(shape[1], kBlockChannels);
  const int64_t per_chunk = channel_blocks * ceil_div(shape[0], kBlockChannels);
  parallel_for(chunks * per_chunk, 1, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const Range images = even_part(k.input.shape[0], chunks, item / per_chunk);
      const Range channels = full_block(shape[1], kBlockChannels, item % channel_blocks);
      const Range filters = full_block(shape[0], kBlockChannels, item % per_chunk / channel_blocks);
      const Matrices inputs(kInputsSlot, most_rows * tiling.columns, channels.count);
      const Matrices grads(kOutputsSlot, most_rows * tiling.columns, filters.count);
      const Matrices sums(kFiltersSlot, channels.count, filters.count);
      for (int64_t done = 0, all = images.count * tiling.rows; done < all; done += most_rows) {
        const Range rows{images.first * tiling.rows + done, std::min(most_rows, all - done)};
        read_tiles<FromInput>(k.input, k.geometry.padding, tiling, rows, channels, inputs);
        read_tiles<FromOutputGrad>(k.grad_output, {0, 0}, tiling, rows, filters, grads);
        multiply_points(
            {.depth = rows.count * tiling.columns, .a_row_stride = 1, .a_step = inputs.width},
            channels.count, inputs, grads, sums, done > 0);
      }
      write_filter_grads(sums, channels, filters, shape[1],
                         cpu::sums_of_chunk(k, item / per_chunk));
    }
  });
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
namespace {

HWY_EXPORT(winograd_correlate);
HWY_EXPORT(winograd_sum_images);

// The transforms pay only with enough channels and tiles; the upper limits bound the scratch.
bool suits(const View& weight, const View& output, const ConvGeometry& geometry) {
  constexpr std::array<int64_t, 2> kOnes{1, 1};
  const auto [fewer, more] = std::minmax({weight.shape[0], weight.shape[1]});
  const Shape& shape = output.shape;
  return geometry.allows_winograd && weight.shape[2] == 3 && weight.shape[3] == 3 &&
         geometry.stride == kOnes && geometry.dilation == kOnes && geometry.groups == 1 &&
         geometry.padding[0] <= 2 && geometry.padding[1] <= 2 && fewer >= 16 && more <= 512 &&
         shape[2] >= 4 && shape[3] >= 4 && shape[3] * more <= 32768 &&
         shape[0] * shape[2] * shape[3] >= 256;
}

}  // namespace

bool cpu::winograd_conv(const Conv& k) {
  if (!suits(k.weight, k.output, k.geometry)) return false;
  HWY_DYNAMIC_DISPATCH(winograd_correlate)(k, false);
  return true;
}

bool cpu::winograd_input_grad(const ConvInputGrad& k) {
  if (!suits(k.weight, k.grad_output, k.geometry)) return false;
  Conv mirrored{k.grad_output, k.weight, {}, k.grad_input, k.geometry};
  for (int64_t& padding : mirrored.geometry.padding) padding = 2 - padding;
  HWY_DYNAMIC_DISPATCH(winograd_correlate)(mirrored, true);
  return true;
}

bool cpu::winograd_weight_grad(const ConvWeightGrad& k) {
  if (!suits(k.grad_weight, k.grad_output, k.geometry)) return false;
  HWY_DYNAMIC_DISPATCH(winograd_sum_images)(k);
  return true;
}

}  // namespace lockstep::kernels
#endif
