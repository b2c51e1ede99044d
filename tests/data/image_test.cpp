// The fixtures come from scripts/fixtures/pictures.py.
#include "lockstep/data/image.hpp"

#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::image_test {
namespace {

std::filesystem::path picture(const std::string& name) {
  return source_dir() / "tests/fixtures/pictures" / name;
}

void check_pixels(const Tensor& actual, const Tensor& expected, double levels) {
  CHECK(actual.dtype() == DType::uint8);
  check_close(actual.to(DType::float32), expected.to(DType::float32), {0, levels});
}

TEST_CASE("each kind of PNG and JPEG gives Pillow's pixels") {
  const std::pair<std::string, int> kinds[] = {{"1.png", 1},   {"l.png", 1},    {"la.png", 2},
                                               {"rgb.png", 3}, {"rgba.png", 4}, {"palette.png", 4},
                                               {"l.jpg", 1},   {"rgb.jpg", 3},  {"cmyk.jpg", 3}};
  for (const auto& [name, channels] : kinds) {
    INFO(name);
    const Tensor planes =
        from_memory(read_whole_file(picture(name + ".planes")).data(), {5, 9, 11}, DType::uint8);
    const double levels = name.ends_with("png") ? 0 : 1;  // versions of libjpeg may round otherwise
    check_pixels(read_image(picture(name)), planes.slice(0, 0, 3), levels);
    check_pixels(read_image(picture(name), ImageMode::rgba), planes.slice(0, 0, 4), levels);
    check_pixels(read_image(picture(name), ImageMode::gray), planes.slice(0, 4), levels);
    CHECK(read_image(picture(name), ImageMode::unchanged).size(0) == channels);
  }
}

TEST_CASE("a written image reads back") {
  const ScratchDir folder;
  const Tensor image = read_image(picture("rgba.png"), ImageMode::rgba);
  for (int channels = 1; channels <= 4; ++channels) {
    const Tensor part = image.slice(0, 0, channels);
    write_image(folder.path() / "a.png", part);
    check_pixels(read_image(folder.path() / "a.png", ImageMode::unchanged), part, 0);
    if (channels % 2 == 0) continue;
    write_image(folder.path() / "a.JPG", part, 100);
    check_pixels(read_image(folder.path() / "a.JPG", ImageMode::unchanged), part, 24);
  }
  CHECK_THROWS_WITH(write_image(folder.path() / "a.jpg", image), mentions("1 or 3 channels"));
  CHECK_THROWS_WITH(write_image(folder.path() / "a.png", ones({3, 2, 2})), mentions("uint8"));
  CHECK_THROWS_WITH(write_image(folder.path() / "a.gif", image), mentions(".png"));
}

TEST_CASE("an image that is cut short, too large or no image is refused") {
  for (const char* name : {"rgb.png", "rgb.jpg", "l.jpg"}) {
    const std::string bytes = read_whole_file(picture(name));
    for (size_t size = 0; size < bytes.size(); size += 7) {
      CAPTURE(name, size);
      CHECK_THROWS_AS(decode_image(bytes.substr(0, size)), InputError);
    }
  }
  std::string huge = read_whole_file(picture("l.jpg"));
  huge.replace(huge.find("\xFF\xC0") + 5, 4, 4, '\xF0');  // the height and the width
  const ScratchDir folder;
  CHECK_THROWS_WITH(read_image(folder.write("huge.jpg", huge)),
                    mentions("huge.jpg: the image has 61680"));
  CHECK_THROWS_WITH(read_image(folder.write("a.png", "GIF89a")), mentions("neither a PNG"));
}

}  // namespace
}  // namespace lockstep::testing::image_test
