// Convolution as matrix products with panels that are unfolded just in time, while in cache. A
// panel has a row for each channel and tap, and a column for each output pixel.
#include "kernels/convolution/convolution.hpp"

#include "kernels/convolution/cpu/patches.hpp"
#include "kernels/convolution/cpu/winograd.hpp"
#include "kernels/matmul/cpu/gemm.hpp"
#include "kernels/simd/range.hpp"
#include "kernels/simd/rows.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/cpu/convolution.cpp"
#include <hwy/foreach_target.h>

#include "kernels/convolution/cpu/convolution_depthwise-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

using cpu::ceil_div;
using cpu::Matrix;
using cpu::Range;
using cpu::row_major;

// A forward panel fits the first-level cache, where gemm() reads it without packing.
constexpr int64_t kForwardRows = 128;
constexpr int64_t kForwardPixels = 64;
constexpr int64_t kBackwardRows = 320;
constexpr int64_t kBackwardPixels = 256;
// Rows a power of two apart would compete for the same cache sets.
constexpr int64_t kBackwardStride = kBackwardPixels + 16;
constexpr int64_t kMostFilters = 512;

enum Slot { kPanelSlot = cpu::kPlanesSlot + 1, kPixelsSlot };

float* scratch(Slot slot, int64_t floats) {
  return reinterpret_cast<float*>(thread_scratch(slot, floats * 4));
}

/// `size` things in even blocks of at most `most`.
struct Blocks {
  Blocks(int64_t size, int64_t most)
      : size(size), count(ceil_div(size, std::max<int64_t>(most, 1))) {}
  Range operator[](int64_t block) const { return cpu::even_part(size, count, block); }
  int64_t largest() const { return ceil_div(size, count); }

  int64_t size;
  int64_t count;
};

struct Layer : Windows {
  Layer(const View& input, const View& weight, const View& output, const ConvGeometry& geometry)
      : Windows(input.shape, output.shape, {weight.shape[2], weight.shape[3]}, geometry),
        channels(weight.shape[1]),
        filters(weight.shape[0] / geometry.groups) {}

  bool is_depthwise() const { return channels == 1 && filters == 1; }
  /// A group's weights from one of its filters and channels on.
  Matrix weights(const View& weight, int64_t group, int64_t filter, int64_t channel) const {
    return row_major(weight.address, channels * taps, weight.dtype)
        .from(group * filters + filter, channel * taps);
  }
  /// Some pixels of a band from one channel on, where they lie; absent if they span images.
  Matrix pixels_in_place(const View& images, const Band& band, int64_t channel,
                         Range pixels) const {
    const int64_t first = band.first_pixel + pixels.first;
    if (first % output_plane + pixels.count > output_plane) return {};
    return row_major(images.address, output_plane, images.dtype)
        .from((band.image + first / output_plane) * output[1] + channel, first % output_plane);
  }
  /// The same, copied together if need be.
  Matrix read_pixels(const View& images, const Band& band, Range rows, Range pixels) const {
    if (const Matrix in_place = pixels_in_place(images, band, rows.first, pixels)) return in_place;
    float* copy = scratch(kPixelsSlot, rows.count * kBackwardStride);
    for (int64_t row = 0; row < rows.count; ++row) {
      cpu::read_pixels(images, band, rows.first + row, pixels.first, pixels.count,
                       copy + row * kBackwardStride);
    }
    return row_major(copy, kBackwardStride);
  }

  int64_t channels;  // of one group
  int64_t filters;
};

// Calls move(shuffle, first element, vector of the panel) for each piece of each channel. A few
// channels at a time share the work of decoding a piece.
template <class Move>
HWY_INLINE void for_each_piece(const Patches& patches, int64_t taps, const Planes planes,
                               Range channels, Range pixels, float* panel, int64_t stride,
                               const Move& move) {
  constexpr int64_t kTogether = 8;
  for (int64_t c = 0; c < channels.count; c += kTogether) {
    const int64_t count = std::min(kTogether, channels.count - c);
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (const Piece& piece : patches.pieces(tap, pixels.first, pixels.count)) {
        const Shuffle shuffle(piece);
        float* elements = planes.at(channels.first + c, piece.offset);
        float* vector = panel + (c * taps + tap) * stride + (piece.pixel - pixels.first);
        for (int64_t i = 0; i < count; ++i) {
          move(shuffle, elements + i * planes.channel_stride, vector + i * taps * stride);
        }
      }
    }
  }
}

void unfold(const Patches& patches, int64_t taps, const Planes& planes, Range channels,
            Range pixels, float* panel, int64_t stride) {
  for_each_piece(patches, taps, planes, channels, pixels, panel, stride,
                 [](const Shuffle& shuffle, const float* from, float* to) LOCKSTEP_INLINE {
                   store(shuffle.first ? shuffle.read(from) : hn::Or(load(to), shuffle.read(from)),
                         to);
                 });
}

void fold_back(const Patches& patches, int64_t taps, const Planes& planes, int64_t channels,
               Range pixels, float* panel) {
  for_each_piece(patches, taps, planes, {0, channels}, pixels, panel, kBackwardStride,
                 [](const Shuffle& shuffle, float* to, const float* from)
                     LOCKSTEP_INLINE { shuffle.add(load(from), to); });
}

template <class Work>
void for_each_tile(const Band& band, int64_t width, const Work& work) {
  for (int64_t first = 0; first < band.pixels; first += width) {
    work(Range{first, std::min(width, band.pixels - first)});
  }
}

void forward_tile(const Conv& k, const Layer& layer, const Band& band, const Patches& patches,
                  const Planes& planes, int64_t group, Range filters, Range pixels) {
  const Blocks blocks(layer.channels, kForwardRows / layer.taps);
  float* panel = scratch(kPanelSlot, blocks.largest() * layer.taps * kForwardPixels);
  float* buffer = scratch(kPixelsSlot, filters.count * kForwardPixels);
  const Matrix sums = row_major(buffer, kForwardPixels);
  const int64_t channel = group * layer.filters + filters.first;
  for (int64_t row = 0; k.bias && row < filters.count; ++row) {
    const Floats bias = splat_element(k.bias, channel + row);
    for (int64_t i = 0; i < kForwardPixels; i += kLanes)
      store(bias, buffer + row * kForwardPixels + i);
  }
  // A ragged tile is computed in whole vectors, and so cannot go straight to the output.
  const int64_t width = ceil_div(pixels.count, kLanes) * kLanes;
  const Matrix output =
      width == pixels.count ? layer.pixels_in_place(k.output, band, channel, pixels) : Matrix{};
  for (int64_t block = 0; block < blocks.count; ++block) {
    const Range channels = blocks[block];
    unfold(patches, layer.taps, planes, channels, pixels, panel, kForwardPixels);
    cpu::gemm({.m = filters.count,
               .n = width,
               .k = channels.count * layer.taps,
               .a = layer.weights(k.weight, group, filters.first, channels.first),
               .b = row_major(panel, kForwardPixels),
               .out = output && block + 1 == blocks.count ? output : sums,
               .addend = k.bias || block > 0 ? sums : Matrix{}});
  }
  for (int64_t row = 0; !output && row < filters.count; ++row) {
    cpu::write_pixels(k.output, band, channel + row, pixels.first, pixels.count,
                      buffer + row * kForwardPixels);
  }
}

void input_grad_band(const ConvInputGrad& k, const Layer& layer, const Band& band,
                     const Patches& patches, const Planes& planes, int64_t group, Range channels) {
  float* panel = scratch(kPanelSlot, channels.count * layer.taps * kBackwardStride);
  const Matrix sums = row_major(panel, kBackwardStride);
  const Blocks blocks(layer.filters, kMostFilters);
  for_each_tile(band, kBackwardPixels, [&](Range pixels) {
    for (int64_t block = 0; block < blocks.count; ++block) {
      const auto [first, count] = blocks[block];
      cpu::gemm({.m = channels.count * layer.taps,
                 .n = pixels.count,
                 .k = count,
                 .a = layer.weights(k.weight, group, first, channels.first).t(),
                 .b = layer.read_pixels(k.grad_output, band, {group * layer.filters + first, count},
                                        pixels),
                 .out = sums,
                 .addend = block > 0 ? sums : Matrix{}});
    }
    fold_back(patches, layer.taps, planes, channels.count, pixels, panel);
  });
}

// Adds to `sums`, which is [channels × taps, filters]: so the small operand is the one transposed.
void weight_grad_band(const ConvWeightGrad& k, const Layer& layer, const Band& band,
                      const Patches& patches, int64_t group, Range filters, Range channels,
                      const Matrix& sums, float* panel) {
  const Planes planes = cpu::read_planes(k.input, band, patches,
                                         group * layer.channels + channels.first, channels.count);
  const Range rows{group * layer.filters + filters.first, filters.count};
  for_each_tile(band, kBackwardPixels, [&](Range pixels) {
    unfold(patches, layer.taps, planes, {0, channels.count}, pixels, panel, kBackwardStride);
    cpu::gemm({.m = channels.count * layer.taps,
               .n = filters.count,
               .k = pixels.count,
               .a = row_major(panel, kBackwardStride),
               .b = layer.read_pixels(k.grad_output, band, rows, pixels).t(),
               .out = sums,
               .addend = sums});
  });
}

void weight_grad_block(const ConvWeightGrad& k, const Layer& layer, Patches& patches, Range images,
                       int64_t group, Range filters, Range channels, float* result) {
  const int64_t rows = channels.count * layer.taps;
  float* panel = scratch(kPanelSlot, rows * (kBackwardStride + filters.count));
  float* sums = panel + rows * kBackwardStride;
  std::fill_n(sums, rows * filters.count, 0.0F);
  const int64_t end = images.first + images.count;
  for (int64_t part = 0; part < layer.parts; ++part) {
    for (int64_t image = images.first; image < end; image += layer.band_images) {
      const Band band = layer.band(part, image, end);
      patches.prepare(band);
      if (layer.is_depthwise()) {
        depthwise_weight_grad(k, layer.taps, band, patches, group, sums);
      } else {
        weight_grad_band(k, layer, band, patches, group, filters, channels,
                         row_major(sums, filters.count), panel);
      }
    }
  }
  for (int64_t f = 0; f < filters.count; ++f) {
    const int64_t filter = group * layer.filters + filters.first + f;
    float* to = result + (filter * layer.channels + channels.first) * layer.taps;
    for (int64_t row = 0; row < rows; ++row) to[row] = sums[row * filters.count + f];
  }
}

void add_partial_sums(const ConvWeightGrad& k) {
  const int64_t size = k.grad_weight.numel();
  parallel_for(size, 4096, [&](int64_t begin, int64_t end) {
    float* sums = k.grad_weight.data<float>() + begin;
    for (int64_t chunk = 0; chunk < k.partial_sums.shape[0]; ++chunk) {
      const float* terms = k.partial_sums.data<float>() + chunk * size + begin;
      for_each_vector(end - begin, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
        store(load(sums + i, lanes) + load(terms + i, lanes), sums + i, lanes);
      });
    }
  });
}

}  // namespace

void conv(const Conv& k) {
  if (cpu::winograd_conv(k)) return;
  const Layer layer(k.input, k.weight, k.output, k.geometry);
  const Blocks filters(layer.filters, kMostFilters);
  for_each_band(layer, k.input, [&](const Band& band, const Patches& patches, int64_t group) {
    if (layer.is_depthwise()) return depthwise_forward(k, layer.taps, band, patches, group);
    const Planes planes =
        cpu::read_planes(k.input, band, patches, group * layer.channels, layer.channels);
    for (int64_t block = 0; block < filters.count; ++block) {
      for_each_tile(band, kForwardPixels, [&](Range pixels) {
        forward_tile(k, layer, band, patches, planes, group, filters[block], pixels);
      });
    }
  });
}

// Windows overlap, so a thread owns whole planes.
void conv_input_grad(const ConvInputGrad& k) {
  if (cpu::winograd_input_grad(k)) return;
  const Layer layer(k.grad_input, k.weight, k.grad_output, k.geometry);
  const Blocks blocks(layer.channels, kBackwardRows / layer.taps);
  const int64_t per_set = k.geometry.groups * blocks.count;
  parallel_for(layer.image_sets() * per_set, 1, [&](int64_t begin, int64_t end) {
    Patches patches(layer, kLanes, cpu::planes_image_stride(k.grad_input), Patches::Use::add);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t group = item % per_set / blocks.count;
      const Range channels = blocks[item % blocks.count];
      const int64_t channel = group * layer.channels + channels.first;
      const Band images = layer.band(0, item / per_set * layer.band_images, layer.input[0]);
      const Planes planes = cpu::zeroed_planes(k.grad_input, images, channel, channels.count);
      for (int64_t part = 0; part < layer.parts; ++part) {
        const Band band = layer.band(part, images.image, layer.input[0]);
        patches.prepare(band);
        if (layer.is_depthwise()) {
          depthwise_input_grad(k, layer.taps, band, patches, group, planes);
        } else {
          input_grad_band(k, layer, band, patches, planes, group, channels);
        }
      }
      cpu::write_planes(planes, k.grad_input, images, channel, channels.count);
    }
  });
}

void conv_weight_grad(const ConvWeightGrad& k) {
  if (cpu::winograd_weight_grad(k)) return add_partial_sums(k);
  const Layer layer(k.input, k.grad_weight, k.grad_output, k.geometry);
  const int64_t chunks = k.partial_sums.shape[0] + 1;
  const Blocks channels(layer.channels, kBackwardRows / layer.taps);
  const Blocks filters(layer.filters, kMostFilters / 2);
  const int64_t per_group = channels.count * filters.count;
  const int64_t per_chunk = k.geometry.groups * per_group;
  parallel_for(chunks * per_chunk, 1, [&](int64_t begin, int64_t end) {
    Patches patches(layer, kLanes, cpu::planes_image_stride(k.input), Patches::Use::read);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t chunk = item / per_chunk;
      const Range images = cpu::even_part(layer.input[0], chunks, chunk);
      float* result = cpu::sums_of_chunk(k, chunk);
      weight_grad_block(k, layer, patches, images, item % per_chunk / per_group,
                        filters[item % per_group / channels.count], channels[item % channels.count],
                        result);
    }
  });
  add_partial_sums(k);
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
LOCKSTEP_REGISTER_SIMD(Conv, conv);
LOCKSTEP_REGISTER_SIMD(ConvInputGrad, conv_input_grad);
LOCKSTEP_REGISTER_SIMD(ConvWeightGrad, conv_weight_grad);
}  // namespace lockstep::kernels
#endif
