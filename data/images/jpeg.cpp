#include <cstdio>
#include <cstdlib>

#include "data/images/codecs.hpp"

// They need <cstdio> before them.
#include <jerror.h>
#include <jpeglib.h>

namespace lockstep::images {
namespace {

/// libjpeg's state for one image, in either direction.
template <class State>
struct JpegSession {
  JpegSession() {
    state.err = jpeg_std_error(&errors);
    state.client_data = &trap;
    errors.error_exit = on_error;
    errors.emit_message = on_message;
  }
  ~JpegSession() {
    jpeg_destroy(reinterpret_cast<j_common_ptr>(&state));
    std::free(output);
  }
  JpegSession(const JpegSession&) = delete;
  JpegSession& operator=(const JpegSession&) = delete;

  static void on_error(j_common_ptr common) {
    char reason[JMSG_LENGTH_MAX];
    common->err->format_message(common, reason);
    static_cast<ErrorTrap*>(common->client_data)->escape(reason);
  }

  /// After most warnings libjpeg would make the missing pixels up. These leave all of them right.
  static void on_message(j_common_ptr common, int level) {
    const int code = common->err->msg_code;
    const bool is_harmless =
        code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !is_harmless) on_error(common);
  }

  State state{};
  jpeg_error_mgr errors{};
  ErrorTrap trap;
  unsigned char* output = nullptr;
};

/// The inks are stored inverted, as Adobe's programs do it.
void inks_to_rgb(Raster& raster) {
  const int64_t pixels = raster.height * raster.width;
  for (int64_t i = 0; i < pixels; ++i) {
    const int light = raster.bytes[4 * i + 3];
    for (int channel = 0; channel < 3; ++channel) {
      raster.bytes[3 * i + channel] =
          static_cast<uint8_t>((raster.bytes[4 * i + channel] * light + 127) / 255);
    }
  }
  raster.channels = 3;
  raster.bytes.resize(3 * pixels);
}

}  // namespace

Raster decode_jpeg(std::string_view bytes) {
  JpegSession<jpeg_decompress_struct> session;
  jpeg_decompress_struct& jpeg = session.state;
  Raster raster;
  const bool is_whole = session.trap.run([&] {
    jpeg_create_decompress(&jpeg);
    jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_read_header(&jpeg, TRUE);
    if (jpeg.out_color_space == JCS_UNKNOWN) session.trap.escape("it is not gray, RGB or CMYK");
    jpeg_calc_output_dimensions(&jpeg);
    raster.height = jpeg.output_height;
    raster.width = jpeg.output_width;
    raster.channels = jpeg.output_components;
    raster.allocate();
    jpeg_start_decompress(&jpeg);
    while (jpeg.output_scanline < jpeg.output_height) {
      JSAMPROW row = raster.row(jpeg.output_scanline);
      jpeg_read_scanlines(&jpeg, &row, 1);
    }
    jpeg_finish_decompress(&jpeg);
  });
  if (!is_whole) {
    fail<InputError>("the JPEG image cannot be read ({}). Fetch it again, or convert it to PNG.",
                     session.trap.reason());
  }
  if (raster.channels == 4) inks_to_rgb(raster);
  return raster;
}

std::string encode_jpeg(Raster raster, int quality) {
  JpegSession<jpeg_compress_struct> session;
  jpeg_compress_struct& jpeg = session.state;
  unsigned long size = 0;
  const bool is_whole = session.trap.run([&] {
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &session.output, &size);
    jpeg.image_height = static_cast<JDIMENSION>(raster.height);
    jpeg.image_width = static_cast<JDIMENSION>(raster.width);
    jpeg.input_components = static_cast<int>(raster.channels);
    jpeg.in_color_space = raster.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, quality, TRUE);
    jpeg_start_compress(&jpeg, TRUE);
    while (jpeg.next_scanline < jpeg.image_height) {
      JSAMPROW row = raster.row(jpeg.next_scanline);
      jpeg_write_scanlines(&jpeg, &row, 1);
    }
    jpeg_finish_compress(&jpeg);
  });
  if (!is_whole) fail("write_image: cannot make a JPEG image: {}", session.trap.reason());
  return {reinterpret_cast<const char*>(session.output), size};
}

}  // namespace lockstep::images
