// PNG and JPEG files as uint8 tensors [channels, height, width], on the default device.
#pragma once

#include <string>
#include <string_view>

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// The value is the count of channels. `unchanged` keeps the file's, with palettes and CMYK as RGB.
enum class ImageMode : uint8_t { unchanged, gray, gray_alpha, rgb, rgba };

/// The content decides the format, not the name. As in torchvision, an EXIF orientation and colour
/// profiles are not applied. A file that is damaged, cut short or has over 2^27 pixels throws
/// InputError.
Tensor read_image(const std::string& path, ImageMode mode = ImageMode::rgb);
Tensor decode_image(std::string_view bytes, ImageMode mode = ImageMode::rgb);

/// The name's ending chooses the format: .png for 1 to 4 channels, and .jpg or .jpeg for 1 or 3.
void write_image(const std::string& path, const Tensor& image, int jpeg_quality = 90);

}  // namespace lockstep
