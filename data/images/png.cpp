#include <png.h>

#include <cstring>

#include "data/images/codecs.hpp"

namespace lockstep::images {
namespace {

struct PngReader {
  explicit PngReader(std::string_view bytes) : rest(bytes) {
    if (info == nullptr) throw std::bad_alloc();
    png_set_read_fn(png, this, [](png_structp from, png_bytep into, size_t count) {
      std::string_view& left = static_cast<PngReader*>(png_get_io_ptr(from))->rest;
      if (count > left.size()) png_error(from, "it is cut short");
      std::memcpy(into, left.data(), count);
      left.remove_prefix(count);
    });
  }
  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  static void on_error(png_structp from, const char* reason) {
    static_cast<ErrorTrap*>(png_get_error_ptr(from))->escape(reason);
  }
  static void on_warning(png_structp, const char*) {}  // about chunks that hold no pixels

  std::string_view rest;
  ErrorTrap trap;
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &trap, on_error, on_warning);
  png_infop info = png_create_info_struct(png);
};

}  // namespace

Raster decode_png(std::string_view bytes) {
  PngReader reader(bytes);
  Raster raster;
  const bool is_whole = reader.trap.run([&] {
    png_read_info(reader.png, reader.info);
    png_set_expand(reader.png);
    png_set_strip_16(reader.png);
    const int passes = png_set_interlace_handling(reader.png);
    png_read_update_info(reader.png, reader.info);
    raster.height = png_get_image_height(reader.png, reader.info);
    raster.width = png_get_image_width(reader.png, reader.info);
    raster.channels = png_get_channels(reader.png, reader.info);
    raster.allocate();
    for (int pass = 0; pass < passes; ++pass) {
      for (int64_t y = 0; y < raster.height; ++y) png_read_row(reader.png, raster.row(y), nullptr);
    }
    png_read_end(reader.png, nullptr);
  });
  if (!is_whole)
    fail<InputError>("the PNG image is damaged ({}). Fetch it again.", reader.trap.reason());
  return raster;
}

std::string encode_png(Raster raster) {
  constexpr png_uint_32 kFormats[] = {PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB,
                                      PNG_FORMAT_RGBA};
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(raster.width),
                  .height = static_cast<png_uint_32>(raster.height),
                  .format = kFormats[raster.channels - 1]};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, raster.row(0), 0, nullptr) == 0) {
    fail("write_image: cannot make a PNG image: {}", static_cast<const char*>(image.message));
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace lockstep::images
