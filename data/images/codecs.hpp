// PNG by libpng, and JPEG by libjpeg. Damaged data throws InputError.
#pragma once

#include <csetjmp>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/fail.hpp"
#include "runtime/function_ref.hpp"

namespace lockstep::images {

/// Gray or RGB, with alpha after either, pixel by pixel.
struct Raster {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  std::vector<uint8_t> bytes;

  uint8_t* row(int64_t y) { return bytes.data() + y * width * channels; }

  void allocate() {
    constexpr int64_t kMostPixels = 1 << 27;
    if (height > kMostPixels / width) {
      fail<InputError>("the image has {} × {} pixels, and the limit is {} in all. Shrink it.",
                       width, height, kMostPixels);
    }
    bytes.resize(height * width * channels);
  }
};

Raster decode_png(std::string_view bytes);
Raster decode_jpeg(std::string_view bytes);
std::string encode_png(Raster raster);
std::string encode_jpeg(Raster raster, int quality);

/// Both libraries report an error by calling a function that must not return.
class ErrorTrap {
 public:
  /// Whether `work` ran to its end. It must own nothing that has a destructor.
  bool run(FunctionRef<void()> work) {
    if (setjmp(exit_) != 0) return false;
    work();
    return true;
  }

  [[noreturn]] void escape(const char* reason) {
    reason_ = reason;
    std::longjmp(exit_, 1);
  }

  const std::string& reason() const { return reason_; }

 private:
  std::jmp_buf exit_;
  std::string reason_;
};

}  // namespace lockstep::images
