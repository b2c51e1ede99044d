#include "lockstep/autograd/ops/batch_norm.hpp"
#include "lockstep/autograd/ops/convolution.hpp"
#include "lockstep/autograd/ops/pooling.hpp"
#include "tests/kernels/doubles.hpp"

namespace lockstep::testing::images_test {

namespace {

// Calls visit(output pixel, input pixel, tap) for each tap that lies inside the image.
template <class Visit>
void for_each_tap(const Shape& input, const Shape& output, Size2d kernel, const Conv2dOpOptions& o,
                  const Visit& visit) {
  const int64_t height = input[2], width = input[3], outputs = output[2] * output[3];
  for (int64_t out = 0, columns = output[3]; out < outputs; ++out) {
    for (int64_t tap = 0; tap < kernel.height * kernel.width; ++tap) {
      const int64_t h = out / columns * o.stride.height - o.padding.height +
                        tap / kernel.width * o.dilation.height;
      const int64_t w =
          out % columns * o.stride.width - o.padding.width + tap % kernel.width * o.dilation.width;
      if (h >= 0 && h < height && w >= 0 && w < width) visit(out, h * width + w, tap);
    }
  }
}

void check_conv(const Shape& shape, int64_t filters, Size2d kernel, const Conv2dOpOptions& options,
                std::mt19937& random) {
  const int64_t channels = shape[1] / options.groups;
  const Tensor input = coarse_random(shape, random);
  const Tensor weight = coarse_random({filters, channels, kernel.height, kernel.width}, random);
  const Tensor bias = coarse_random({filters}, random);
  const Tensor seed = coarse_random(conv2d(input, weight, bias, options).shape(), random);
  INFO(to_string(shape) << " * " << to_string(weight.shape()) << " -> " << to_string(seed.shape()));

  const Doubles x = doubles_of(input), w = doubles_of(weight), b = doubles_of(bias),
                g = doubles_of(seed);
  Doubles y(g.size()), dx(x.size()), dw(w.size()), db(b.size());
  const int64_t outputs = seed.size(2) * seed.size(3), taps = kernel.height * kernel.width;
  const int64_t inputs = shape[2] * shape[3];
  for (int64_t plane = 0; plane < shape[0] * filters; ++plane) {
    const int64_t k = plane % filters;
    const int64_t first = plane / filters * shape[1] + k / (filters / options.groups) * channels;
    for (int64_t i = plane * outputs; i < (plane + 1) * outputs; ++i) {
      y[i] = b[k];
      db[k] += g[i];
    }
    for_each_tap(shape, seed.shape(), kernel, options, [&](int64_t out, int64_t in, int64_t tap) {
      out += plane * outputs;
      for (int64_t c = 0; c < channels; ++c) {
        const int64_t at = (first + c) * inputs + in, entry = (k * channels + c) * taps + tap;
        y[out] += x[at] * w[entry];
        dx[at] += g[out] * w[entry];
        dw[entry] += g[out] * x[at];
      }
    });
  }
  check_kernels([&](const auto& in) { return conv2d(in[0], in[1], in[2], options); },
                {input, weight, bias}, seed, {y, dx, dw, db});
}

void check_pooling(const Shape& shape, Size2d kernel, const Pool2dOptions& options,
                   std::mt19937& random) {
  const Tensor input = coarse_random(shape, random);
  const Tensor seed = coarse_random(max_pool2d(input, kernel, options).shape(), random);
  INFO(to_string(shape) << " -> " << to_string(seed.shape()));
  const Doubles x = doubles_of(input), g = doubles_of(seed);
  std::vector<std::vector<int64_t>> windows(g.size());
  for (int64_t plane = 0; plane < shape[0] * shape[1]; ++plane) {
    for_each_tap(shape, seed.shape(), kernel, {options.stride.value_or(kernel), options.padding},
                 [&](int64_t out, int64_t in, int64_t) {
                   windows[plane * seed.size(2) * seed.size(3) + out].push_back(
                       plane * shape[2] * shape[3] + in);
                 });
  }
  Doubles largest(g.size()), mean(g.size()), d_largest(x.size()), d_mean(x.size());
  for (size_t i = 0; i < g.size(); ++i) {
    int64_t best = windows[i].at(0);
    for (int64_t at : windows[i]) {
      if (x[at] > x[best]) best = at;
      mean[i] += x[at] / static_cast<double>(windows[i].size());
      d_mean[at] += g[i] / static_cast<double>(windows[i].size());
    }
    largest[i] = x[best];
    d_largest[best] += g[i];
  }
  check_kernels([&](const auto& in) { return max_pool2d(in[0], kernel, options); }, {input}, seed,
                {largest, d_largest});
  Pool2dOptions inside = options;
  inside.count_include_pad = false;
  check_kernels([&](const auto& in) { return avg_pool2d(in[0], kernel, inside); }, {input}, seed,
                {mean, d_mean});
}

}  // namespace

TEST_CASE("convolution is right across the edges of its blocks") {
  std::mt19937 random(1);
  check_conv({4, 2, 35, 33}, 3, 3, {.padding = 1}, random);  // several bands an image
  check_conv({5, 40, 8, 8}, 7, 3, {.padding = 1}, random);   // several channel blocks
  check_conv({35, 3, 3, 5}, 4, 3, {.padding = 1}, random);   // tiles that span images
  check_conv({2, 2, 3, 3}, 530, 2, {}, random);              // several filter blocks
  check_conv({2, 350, 4, 4}, 5, 1, {}, random);
  check_conv({2, 2, 40, 60}, 2, 20, {.stride = 20}, random);  // more taps than a panel has rows
  check_conv({1, 2, 2, 2}, 2, 1, {.stride = 5, .padding = 2}, random);    // only padding is seen
  check_conv({3, 5, 37, 31}, 5, 3, {.padding = 1, .groups = 5}, random);  // depthwise
  check_conv({9, 4, 7, 7}, 4, 5, {.stride = 2, .padding = 2, .groups = 4}, random);
}

TEST_CASE("3×3 convolution of many channels is right, with whole and ragged tiles") {
  std::mt19937 random(5);
  check_conv({5, 16, 8, 8}, 16, 3, {.padding = 1}, random);
  check_conv({2, 17, 13, 18}, 19, 3, {.padding = {0, 2}}, random);
  check_conv({1, 16, 2, 135}, 16, 3, {.padding = {2, 0}}, random);
  check_conv({13, 67, 4, 5}, 66, 3, {.padding = 1}, random);
}

TEST_CASE("convolution is right for random geometries") {
  std::mt19937 random(2);
  const auto from = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  for (int trial = 0; trial < 40; ++trial) {
    const Conv2dOpOptions options{
        {from(1, 3), from(1, 3)}, {from(0, 3), from(0, 3)}, {from(1, 2), from(1, 2)}, from(1, 3)};
    const Shape shape{from(1, 4), options.groups * from(1, 3), from(7, 12), from(7, 40)};
    const Size2d kernel{from(1, 4), from(1, 4)};
    check_conv(shape, options.groups * from(1, 3), kernel, options, random);
  }
}

TEST_CASE("pooling is right, and the first of tied values wins") {
  std::mt19937 random(3);
  check_pooling({3, 7, 32, 32}, 2, {}, random);
  check_pooling({2, 3, 70, 67}, 3, {.stride = 2, .padding = 1}, random);
  check_pooling({5, 9, 7, 5}, {3, 2},
                {.stride = Size2d{2, 3}, .padding = {1, 0}, .ceil_mode = true}, random);
  check_pooling({4, 9, 25, 40}, {6, 19}, {.stride = 5, .padding = 2}, random);
  check_pooling({1, 2, 5, 5}, 3, {.stride = 1}, random);
}

TEST_CASE("max pooling passes NaN on, and copes with windows of minus infinity") {
  for_each_vector_target([] {
    for (const int64_t size : {2, 6}) {
      const Tensor x = full({1, size, 2 * size}, -INFINITY);
      x[0][0][1].fill_(NAN);
      const Tensor y = max_pool2d(x.requires_grad_(), size);
      CHECK(std::isnan(y.to_vector()[0]));
      CHECK(y.to_vector()[1] == -INFINITY);
      std::vector<float> chosen(x.numel());
      chosen[1] = chosen[size] = 1;
      CHECK(grad(y.sum(), x).to_vector() == chosen);
    }
  });
}

TEST_CASE("batch norm is right for long and short runs") {
  const Shape shape =
      GENERATE(Shape{3, 5, 2100}, Shape{7, 37, 49}, Shape{300, 40, 1}, Shape{1, 3, 5});
  std::mt19937 random(4);
  const int64_t channels = shape[1];
  const Tensor input = coarse_random(shape, random), seed = coarse_random(shape, random);
  const Tensor weight = coarse_random({channels}, random), bias = coarse_random({channels}, random);
  const Doubles x = doubles_of(input), g = doubles_of(seed), w = doubles_of(weight),
                b = doubles_of(bias);
  const auto count = static_cast<double>(shape[0] * shape[2]);
  Doubles mean(channels), variance(channels, 1e-5), y(x.size()), dx(x.size()), dw(channels),
      db(channels);
  const auto each = [&](const auto& visit) {
    for (size_t i = 0; i < x.size(); ++i) visit(i, i / shape[2] % channels);
  };
  const auto normal = [&](size_t i, size_t c) { return (x[i] - mean[c]) / std::sqrt(variance[c]); };
  each([&](size_t i, size_t c) { mean[c] += x[i] / count; });
  each([&](size_t i, size_t c) { variance[c] += std::pow(x[i] - mean[c], 2) / count; });
  each([&](size_t i, size_t c) {
    y[i] = normal(i, c) * w[c] + b[c];
    dw[c] += g[i] * normal(i, c);
    db[c] += g[i];
  });
  each([&](size_t i, size_t c) {
    dx[i] = (g[i] - (db[c] + normal(i, c) * dw[c]) / count) * w[c] / std::sqrt(variance[c]);
  });
  check_kernels(
      [](const auto& in) { return batch_norm(in[0], {}, {}, in[1], in[2], {.training = true}); },
      {input, weight, bias}, seed, {y, dx, dw, db});
}

TEST_CASE("batch norm keeps the variance under a large mean") {
  std::vector<float> values(4096);
  for (size_t i = 0; i < values.size(); ++i) values[i] = i % 2 == 0 ? 9999 : 10001;
  const Tensor y =
      batch_norm(tensor(values, Shape{2, 1, 2048}), {}, {}, {}, {}, {.training = true});
  CHECK(y.to_vector()[1] == Approx(1).margin(1e-4));
}

}  // namespace lockstep::testing::images_test
