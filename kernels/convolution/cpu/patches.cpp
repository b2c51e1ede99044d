#include "kernels/convolution/cpu/patches.hpp"

#include "kernels/simd/rows.hpp"
#include "runtime/threads/parallel.hpp"

namespace lockstep::kernels::cpu {
namespace {

constexpr int64_t kPadding = -1;

int64_t plane_size(const View& images) { return images.shape[2] * images.shape[3]; }

int64_t plane_offset(const View& images, int64_t image, int64_t channel) {
  return (image * images.shape[1] + channel) * plane_size(images);
}

float* planes_scratch(int64_t floats) {
  return reinterpret_cast<float*>(thread_scratch(kPlanesSlot, std::max<int64_t>(floats, 1) * 4));
}

// Calls visit(offset in `images`, pixels done, pixels) for each image that the pixels lie in.
template <class Visit>
void for_each_run(const View& images, const Band& band, int64_t channel, int64_t first,
                  int64_t count, const Visit& visit) {
  const int64_t plane = plane_size(images);
  int64_t image = band.image + (band.first_pixel + first) / plane;
  int64_t pixel = (band.first_pixel + first) % plane;
  for (int64_t done = 0; done < count; ++image, pixel = 0) {
    const int64_t run = std::min(count - done, plane - pixel);
    visit(plane_offset(images, image, channel) + pixel, done, run);
    done += run;
  }
}

}  // namespace

Windows::Windows(const Shape& input, const Shape& output, std::array<int64_t, 2> size,
                 const ConvGeometry& geometry)
    : input(input),
      output(output),
      size(size),
      geometry(geometry),
      taps(size[0] * size[1]),
      input_plane(input[2] * input[3]),
      output_plane(output[2] * output[3]) {
  // Many taps make a long list of pieces, and few images make little parallel work.
  constexpr int64_t kMostEntries = 16 * kMostBandPixels;
  constexpr int64_t kEnoughPixels = 256;
  const int64_t affordable = kMostEntries / taps;
  const int64_t wanted = input[0] * geometry.groups < 4 ? kEnoughPixels : kMostBandPixels;
  band_pixels = std::clamp<int64_t>(affordable / 64 * 64, 64, wanted);
  band_images = std::max<int64_t>(std::min(kEnoughPixels, affordable / 64 * 64) / output_plane, 1);
  parts = (output_plane + band_pixels - 1) / band_pixels;
}

Band Windows::band(int64_t part, int64_t image, int64_t end) const {
  const int64_t images = std::min(band_images, end - image);
  const int64_t first = part * band_pixels;
  return {image, images, first, std::min(band_pixels, images * output_plane - first)};
}

void Patches::prepare(const Band& band) {
  constexpr size_t kMostPieces = (size_t{4} << 20) / sizeof(Piece);
  size_t held = 0;
  for (Table& table : tables_) {
    table_ = &table;
    if (table.band.first_pixel == band.first_pixel && table.band.pixels == band.pixels) return;
    held += table.pieces.size();
  }
  // Bands come round in cycles, so the first ones are kept, and the rest share the last table.
  if (held >= kMostPieces) tables_.pop_back();
  table_ = &tables_.emplace_back(Table{band, (band.pixels + lanes_ - 1) / lanes_});
  fill_table(band);
}

void Patches::fill_table(const Band& band) {
  Table& table = *table_;
  table.pieces.reserve(windows_.taps * table.vectors);
  const auto& [stride, padding, dilation, groups, allows_winograd] = windows_.geometry;
  const int64_t height = windows_.input[2];
  const int64_t width = windows_.input[3];
  for (int64_t tap = 0; tap < windows_.taps; ++tap) {
    const int64_t top = tap / windows_.size[1] * dilation[0] - padding[0];
    const int64_t left = tap % windows_.size[1] * dilation[1] - padding[1];
    int64_t image = 0;
    int64_t p = band.first_pixel / windows_.output[3];
    int64_t q = band.first_pixel % windows_.output[3];
    for (int64_t pixel = 0; pixel < band.pixels; pixel += lanes_) {
      int64_t offsets[Piece::kMostLanes];
      const int64_t count = std::min(lanes_, band.pixels - pixel);
      for (int64_t lane = 0; lane < count; ++lane) {
        const int64_t row = top + p * stride[0];
        const int64_t column = left + q * stride[1];
        const bool inside = row >= 0 && row < height && column >= 0 && column < width;
        offsets[lane] = inside ? image * image_stride_ + row * width + column : kPadding;
        if (++q < windows_.output[3]) continue;
        q = 0;
        if (++p < windows_.output[2]) continue;
        p = 0;
        ++image;
      }
      add_vector(pixel, std::span(offsets, count));
    }
  }
  table.starts.push_back(static_cast<int64_t>(table.pieces.size()));
  table.low = std::min(table.low, table.high);
  for (Piece& piece : table.pieces) {
    if (piece.count == 0) piece.offset = table.low;
  }
}

// The offsets of one tap ascend, so each piece takes as many as one vector's width reaches.
void Patches::add_vector(int64_t pixel, std::span<const int64_t> offsets) {
  Table& table = *table_;
  table.starts.push_back(static_cast<int64_t>(table.pieces.size()));
  Piece blank{0, static_cast<int32_t>(pixel), 0, true, {}};
  std::fill_n(blank.lanes, Piece::kMostLanes, Piece::kUnused);
  Piece* piece = &table.pieces.emplace_back(blank);
  blank.first = false;
  for (int32_t lane = 0; lane < std::ssize(offsets); ++lane) {
    const int64_t offset = offsets[lane];
    if (offset == kPadding) continue;
    if (piece->count > 0 && offset - piece->offset >= lanes_)
      piece = &table.pieces.emplace_back(blank);
    if (piece->count == 0) piece->offset = offset;
    const auto element = static_cast<int32_t>(offset - piece->offset);
    piece->count = static_cast<int16_t>(element + 1);
    piece->lanes[use_ == Use::read ? lane : element] = use_ == Use::read ? element : lane;
  }
  if (piece->count == 0) return;
  table.low = std::min(table.low, table.pieces[table.starts.back()].offset);
  table.high = std::max(table.high, piece->offset + piece->count);
}

int64_t planes_image_stride(const View& images) {
  return (images.dtype == DType::float32 ? images.shape[1] : 1) * plane_size(images);
}

Planes read_planes(const View& images, const Band& band, const Patches& patches, int64_t channel,
                   int64_t channels) {
  if (images.dtype == DType::float32) {
    return {images.data<float>() + plane_offset(images, band.image, channel), plane_size(images),
            0};
  }
  const int64_t span = patches.high() - patches.low();
  const Planes planes{planes_scratch(channels * span), span, patches.low()};
  for (int64_t c = 0; c < channels; ++c) {
    read_pixels(images, {.image = band.image}, channel + c, planes.low, span,
                planes.at(c, planes.low));
  }
  return planes;
}

Planes zeroed_planes(const View& images, const Band& band, int64_t channel, int64_t channels) {
  const int64_t plane = plane_size(images);
  if (images.dtype != DType::float32) {
    const int64_t span = band.images * plane;
    float* data = planes_scratch(channels * span);
    std::fill_n(data, channels * span, 0.0F);
    return {data, span, 0};
  }
  float* data = images.data<float>() + plane_offset(images, band.image, channel);
  for (int64_t image = 0; image < band.images; ++image) {
    std::fill_n(data + image * planes_image_stride(images), channels * plane, 0.0F);
  }
  return {data, plane, 0};
}

void write_planes(const Planes& planes, const View& images, const Band& band, int64_t channel,
                  int64_t channels) {
  for (int64_t c = 0; images.dtype != DType::float32 && c < channels; ++c) {
    write_pixels(images, {.image = band.image}, channel + c, 0, planes.channel_stride,
                 planes.at(c, 0));
  }
}

void read_pixels(const View& images, const Band& band, int64_t channel, int64_t first,
                 int64_t count, float* row) {
  for_each_run(images, band, channel, first, count, [&](int64_t offset, int64_t done, int64_t run) {
    to_floats(element_address(images, offset), images.dtype, row + done, run);
  });
}

void write_pixels(const View& images, const Band& band, int64_t channel, int64_t first,
                  int64_t count, const float* row) {
  for_each_run(images, band, channel, first, count, [&](int64_t offset, int64_t done, int64_t run) {
    from_floats(row + done, element_address(images, offset), images.dtype, run);
  });
}

}  // namespace lockstep::kernels::cpu
