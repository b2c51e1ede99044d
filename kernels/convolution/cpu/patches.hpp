// Where the windows of a convolution or pooling lie in planar images, worked out once for a band
// of output pixels and then reused for every channel and image. Stride, padding and dilation end
// here: the kernels only move the pieces that this lists.
#pragma once

#include <span>
#include <vector>

#include "kernels/convolution/convolution.hpp"

namespace lockstep::kernels::cpu {

/// Output pixels that are computed together: a part of one image, or several small images whole.
struct Band {
  int64_t image;
  int64_t images;
  int64_t first_pixel;
  int64_t pixels;  // of all its images
};

/// The sizes of a sliding window between `input` [N, C, H, W] and `output` [N, K, P, Q].
struct Windows {
  Windows(const Shape& input, const Shape& output, std::array<int64_t, 2> size,
          const ConvGeometry& geometry);

  /// Band number `part` of the images from `image`, stopping before `end`.
  Band band(int64_t part, int64_t image, int64_t end) const;
  /// How many sets of `band_images` images there are.
  int64_t image_sets() const { return (input[0] + band_images - 1) / band_images; }

  Shape input;
  Shape output;
  std::array<int64_t, 2> size;
  ConvGeometry geometry;
  int64_t taps;
  int64_t input_plane;
  int64_t output_plane;
  int64_t band_pixels;
  int64_t band_images;
  int64_t parts;  // bands in an image
};

inline constexpr int64_t kMostBandPixels = 1024;

/// Up to one vector of neighbouring input elements, which one tap shows to one vector of pixels.
struct Piece {
  static constexpr int kMostLanes = 16;
  static constexpr int32_t kUnused = -1;

  int64_t offset;  // of the first element, from the plane of the band's first image
  int32_t pixel;   // the vector's first, within the band
  int16_t count;   // of elements; 0 if the vector sees only padding
  bool first;      // of its vector's pieces
  /// To read: the element that each pixel sees. To add: the pixel that sees each element.
  int32_t lanes[kMostLanes];
};

class Patches {
 public:
  enum class Use : uint8_t { read, add };

  /// A band's images lie `image_stride` elements apart.
  Patches(const Windows& windows, int64_t lanes, int64_t image_stride, Use use)
      : windows_(windows), lanes_(lanes), image_stride_(image_stride), use_(use) {}

  /// Costs nothing if a band that is still remembered covered the same pixels of other images.
  void prepare(const Band& band);

  /// One tap's pieces for `count` pixels of the band from `first`, a multiple of the lanes.
  std::span<const Piece> pieces(int64_t tap, int64_t first, int64_t count) const {
    const int64_t* starts = table_->starts.data() + tap * table_->vectors;
    return {table_->pieces.data() + starts[first >> shift_],
            table_->pieces.data() + starts[(first + count + lanes_ - 1) >> shift_]};
  }

  /// The offsets that the pieces touch lie in [low(), high()).
  int64_t low() const { return table_->low; }
  int64_t high() const { return table_->high; }

 private:
  struct Table {
    Band band{};
    int64_t vectors = 0;
    int64_t low = INT64_MAX;
    int64_t high = 0;
    std::vector<Piece> pieces;
    std::vector<int64_t> starts;  // of each tap's and vector's pieces
  };

  void fill_table(const Band& band);
  void add_vector(int64_t pixel, std::span<const int64_t> offsets);

  const Windows& windows_;
  int64_t lanes_;
  int shift_ = __builtin_ctzll(lanes_);
  int64_t image_stride_;
  Use use_;
  std::vector<Table> tables_;
  Table* table_ = nullptr;
};

/// fp32 planes of consecutive channels, as the pieces address them.
struct Planes {
  float* data;
  int64_t channel_stride;
  int64_t low;  // the offset at which `data` starts

  float* at(int64_t channel, int64_t offset) const {
    return data + (channel * channel_stride + offset - low);
  }
};

/// The thread_scratch() slot in which 16-bit planes are held as fp32.
inline constexpr int kPlanesSlot = 0;

/// The distance between a band's images in the planes that the functions below give for `images`.
int64_t planes_image_stride(const View& images);

/// The part of some channels of `images` that a prepared band reads.
Planes read_planes(const View& images, const Band& band, const Patches& patches, int64_t channel,
                   int64_t channels);

/// Zeroed planes of the band's images to add to, and the call that ends the adding.
Planes zeroed_planes(const View& images, const Band& band, int64_t channel, int64_t channels);
void write_planes(const Planes& planes, const View& images, const Band& band, int64_t channel,
                  int64_t channels);

/// Between `count` pixels of a band, from `first`, in one channel of `images`, and a dense row.
void read_pixels(const View& images, const Band& band, int64_t channel, int64_t first,
                 int64_t count, float* row);
void write_pixels(const View& images, const Band& band, int64_t channel, int64_t first,
                  int64_t count, const float* row);

}  // namespace lockstep::kernels::cpu
