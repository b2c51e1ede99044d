#include "lockstep/data/image.hpp"

#include <algorithm>
#include <cctype>

#include "data/images/codecs.hpp"
#include "runtime/io/file.hpp"

namespace lockstep {
namespace {

using images::Raster;

constexpr int64_t kMostFileBytes = int64_t{1} << 30;

/// By the weights of ITU-R 601, rounded as in Pillow.
uint8_t brightness(const uint8_t* rgb) {
  return static_cast<uint8_t>((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16);
}

Tensor as_planes(const Raster& raster, int64_t channels) {
  const int64_t pixels = raster.height * raster.width;
  const bool has_colour = raster.channels >= 3;
  std::vector<uint8_t> planes(channels * pixels);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const bool is_alpha = channels % 2 == 0 && channel == channels - 1;
    const int64_t source = is_alpha ? raster.channels - 1 : has_colour ? channel : 0;
    const uint8_t* from = raster.bytes.data();
    uint8_t* to = planes.data() + channel * pixels;
    if (is_alpha && raster.channels % 2 != 0) {
      std::fill_n(to, pixels, 255);
    } else if (!is_alpha && has_colour && channels < 3) {
      for (int64_t i = 0; i < pixels; ++i) to[i] = brightness(from + i * raster.channels);
    } else {
      for (int64_t i = 0; i < pixels; ++i) to[i] = from[i * raster.channels + source];
    }
  }
  return from_memory(planes.data(), {channels, raster.height, raster.width}, DType::uint8);
}

}  // namespace

Tensor decode_image(std::string_view bytes, ImageMode mode) {
  const bool is_png = bytes.starts_with("\x89PNG");
  if (!is_png && !bytes.starts_with("\xFF\xD8\xFF")) {
    fail<InputError>("this is neither a PNG nor a JPEG image. Convert it to one of them.");
  }
  const Raster raster = is_png ? images::decode_png(bytes) : images::decode_jpeg(bytes);
  return as_planes(raster, mode == ImageMode::unchanged ? raster.channels : static_cast<int>(mode));
}

Tensor read_image(const std::string& path, ImageMode mode) {
  const std::string bytes = File::open(path).read_all(kMostFileBytes);
  try {
    return decode_image(bytes, mode);
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", path, error.what());
  }
}

void write_image(const std::string& path, const Tensor& image, int jpeg_quality) {
  std::string name = path;
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  const bool is_png = name.ends_with(".png");
  if (!is_png && !name.ends_with(".jpg") && !name.ends_with(".jpeg")) {
    fail<InputError>("{} names no format of images. End it with .png, .jpg or .jpeg.", path);
  }
  const int64_t channels = image.dim() == 3 && image.numel() > 0 ? image.size(0) : 0;
  const bool fits = is_png ? channels >= 1 && channels <= 4 : channels == 1 || channels == 3;
  if (image.dtype() != DType::uint8 || !fits) {
    fail("write_image: the image is {} {}; give uint8 [channels, height, width] with {} channels",
         image.dtype(), image.shape(), is_png ? "1 to 4" : "1 or 3");
  }
  if (jpeg_quality < 1 || jpeg_quality > 100)
    fail("write_image: the quality is {}; use 1 to 100", jpeg_quality);
  const View pixels = static_cast<View>(image.permute({1, 2, 0}).contiguous().to(Device::cpu));
  Raster raster{image.size(1), image.size(2), channels};
  raster.bytes.assign(pixels.data<uint8_t>(), pixels.data<uint8_t>() + image.numel());
  replace_file(path, is_png ? images::encode_png(std::move(raster))
                            : images::encode_jpeg(std::move(raster), jpeg_quality));
}

}  // namespace lockstep
