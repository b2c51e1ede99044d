// Between planar images and their transformed tiles, a vector of channels at a time.
#if defined(LOCKSTEP_WINOGRAD_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_WINOGRAD_TILES_INL
#undef LOCKSTEP_WINOGRAD_TILES_INL
#else
#define LOCKSTEP_WINOGRAD_TILES_INL
#endif

#include "kernels/convolution/cpu/winograd_transforms-inl.hpp"
#include "kernels/matmul/cpu/gemm_pack-inl.hpp"
#include "kernels/simd/range.hpp"
#include "runtime/threads/parallel.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace winograd {

using cpu::ceil_div;
using cpu::Range;

enum Slot { kFiltersSlot, kInputsSlot, kOutputsSlot, kStagingSlot };

inline float* scratch(Slot slot, int64_t floats) {
  return reinterpret_cast<float*>(thread_scratch(slot, floats * 4));
}

inline int64_t whole_vectors(int64_t count) { return ceil_div(count, kLanes) * kLanes; }

/// One row-major matrix for each of the 36 points, with rows of whole vectors.
struct Matrices {
  Matrices(Slot slot, int64_t rows, int64_t columns)
      : width(whole_vectors(columns)),
        point_stride((rows * width / 16 + 1) * 16 | 16),  // an odd count of cache lines
        data(scratch(slot, kAllPoints * point_stride)) {}

  float* at(int point) const { return data + point * point_stride; }
  Square element(int64_t row, int64_t column) const {
    return {data + row * width + column, kPoints * point_stride, point_stride};
  }

  int64_t width;
  int64_t point_stride;
  float* data;
};

/// The tiles that cover the outputs. Their rows are numbered through all images.
struct Tiling {
  explicit Tiling(const Shape& output)
      : rows(ceil_div(output[2], kSide)), columns(ceil_div(output[3], kSide)) {}

  /// Calls visit(image, its tile rows, the tiles before them) for each image that `all` meets.
  template <class Visit>
  void for_each_image(Range all, const Visit& visit) const {
    for (int64_t done = 0; done < all.count;) {
      const int64_t row = (all.first + done) % rows;
      const int64_t count = std::min(all.count - done, rows - row);
      visit((all.first + done) / rows, Range{row, count}, done * columns);
      done += count;
    }
  }

  int64_t rows;
  int64_t columns;
};

/// Some rows of an image: as runs of pixels for each lane, and as a vector for each pixel.
struct Staging {
  Staging(const Tiling& tiling, int64_t tile_rows, int64_t halo)
      : pitch((tiling.columns * kSide + halo) * kLanes),
        floats((tile_rows * kSide + halo) * pitch),
        run_stride(whole_vectors(floats / kLanes) + 16),
        runs(scratch(kStagingSlot, kLanes * run_stride + floats + kLanes * kLanes)),
        pixels(runs + kLanes * run_stride) {}

  Square tile(int64_t row, int64_t column) const {
    return {pixels + (row * pitch + column * kLanes) * kSide, pitch, kLanes};
  }

  int64_t pitch;
  int64_t floats;
  int64_t run_stride;
  float* runs;
  float* pixels;
};

inline void* row_address(const View& images, int64_t image, int64_t channel, int64_t row) {
  return element_address(
      images, ((image * images.shape[1] + channel) * images.shape[2] + row) * images.shape[3]);
}

/// Fills a row of `to` for each tile of `tile_rows`, with a column for each of `channels`.
template <class Transform>
void read_tiles(const View& images, std::array<int64_t, 2> padding, const Tiling& tiling,
                Range tile_rows, Range channels, const Matrices& to) {
  constexpr int kHalo = Transform::kIn - kSide;
  const int64_t width = images.shape[3];
  tiling.for_each_image(tile_rows, [&](int64_t image, Range rows, int64_t first_tile) {
    const Staging staging(tiling, rows.count, kHalo);
    std::fill_n(staging.pixels, staging.floats, 0.0F);
    const int64_t top = rows.first * kSide - padding[0];
    const int64_t first = std::max<int64_t>(top, 0);
    const int64_t height = std::min(top + rows.count * kSide + kHalo, images.shape[2]) - first;
    for (int64_t c = 0; c < channels.count; c += kLanes) {
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        float* run = staging.runs + lane * staging.run_stride;
        if (c + lane < channels.count) {
          to_floats(row_address(images, image, channels.first + c + lane, first), images.dtype, run,
                    height * width);
        } else {
          std::fill_n(run, height * width, 0.0F);
        }
      }
      for (int64_t row = 0; row < height; ++row) {
        transpose_lanes(staging.runs + row * width, staging.run_stride, width,
                        staging.pixels + (first - top + row) * staging.pitch + padding[1] * kLanes,
                        kLanes);
      }
      for (int64_t row = 0, tile = first_tile; row < rows.count; ++row) {
        for (int64_t column = 0; column < tiling.columns; ++column, ++tile) {
          transform<Transform>(staging.tile(row, column), to.element(tile, c));
        }
      }
    }
  });
}

/// The reverse, for outputs.
inline void write_tiles(const Matrices& from, const View& bias, const Tiling& tiling,
                        Range tile_rows, Range channels, const View& images) {
  const int64_t width = images.shape[3];
  const int64_t covered = tiling.columns * kSide;
  tiling.for_each_image(tile_rows, [&](int64_t image, Range rows, int64_t first_tile) {
    const Staging staging(tiling, rows.count, 0);
    const int64_t top = rows.first * kSide;
    const int64_t height = std::min(rows.count * kSide, images.shape[2] - top);
    // Where tiles end with the image, all its rows are one run.
    const int64_t runs = covered == width ? 1 : height;
    for (int64_t c = 0; c < channels.count; c += kLanes) {
      for (int64_t row = 0, tile = first_tile; row < rows.count; ++row) {
        for (int64_t column = 0; column < tiling.columns; ++column, ++tile) {
          transform<ToOutput>(from.element(tile, c), staging.tile(row, column));
        }
      }
      const int64_t lanes = std::min(kLanes, channels.count - c);
      if (bias) {
        float buffer[kLanes];
        const Floats shift = load(read_row(bias, channels.first + c, lanes, buffer), lanes);
        for (float* at = staging.pixels; at < staging.pixels + staging.floats; at += kLanes) {
          store(load(at) + shift, at);
        }
      }
      // A run's last vector may spill over, and the next run then overwrites the spill.
      for (int64_t run = 0; run < runs; ++run) {
        for (int64_t i = 0; i < height / runs * width; i += kLanes) {
          transpose_lanes(staging.pixels + run * staging.pitch + i * kLanes, kLanes, kLanes,
                          staging.runs + run * width + i, staging.run_stride);
        }
      }
      for (int64_t lane = 0; lane < lanes; ++lane) {
        from_floats(staging.runs + lane * staging.run_stride,
                    row_address(images, image, channels.first + c + lane, top), images.dtype,
                    height * width);
      }
    }
  });
}

}  // namespace winograd
}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
