#include "kernels/convolution/pooling.hpp"

#include <limits>

#include "kernels/convolution/cpu/patches.hpp"
#include "kernels/simd/rows.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/cpu/pooling.cpp"
#include <hwy/foreach_target.h>

#include "kernels/convolution/cpu/patches-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

constexpr float kLowest = -std::numeric_limits<float>::infinity();

int64_t plane_size(const View& planes) { return planes.shape[1] * planes.shape[2]; }

/// Calls work(plane, from, to) with each plane of `source` and of `target` as fp32.
template <class Work>
void for_each_plane(const View& source, const View& target, const Work& work) {
  const int64_t from = plane_size(source);
  const int64_t to = plane_size(target);
  parallel_for(source.shape[0], 16384 / (from + to), [&](int64_t begin, int64_t end) {
    float* buffer = nullptr;
    if (source.dtype != DType::float32) {
      buffer = reinterpret_cast<float*>(thread_scratch(cpu::kPlanesSlot, (from + to) * 4));
    }
    for (int64_t plane = begin; plane < end; ++plane) {
      float* result = row_to_write(target, plane * to, buffer ? buffer + from : nullptr);
      work(plane, read_row(source, plane * from, from, buffer), result);
      write_row(target, plane * to, to, result);
    }
  });
}

/// The windows of one plane.
class Grid {
 public:
  Grid(const PoolWindow& window, const View& input, const View& output)
      : count_padding_(window.count_padding) {
    for (int64_t p = 0; p < output.shape[1]; ++p) {
      rows_.push_back(pool_span(window.rows, p, input.shape[1], output.shape[1]));
    }
    for (int64_t q = 0; q < output.shape[2]; ++q) {
      columns_.push_back(pool_span(window.columns, q, input.shape[2], output.shape[2]));
    }
  }

  template <class Visit>
  HWY_INLINE void for_each(const Visit& visit) const {
    int64_t index = 0;
    for (const PoolSpan& rows : rows_) {
      for (const PoolSpan& columns : columns_) visit(index++, rows, columns);
    }
  }
  float divisor(const PoolSpan& rows, const PoolSpan& columns) const {
    return static_cast<float>(count_padding_
                                  ? rows.padded * columns.padded
                                  : (rows.end - rows.begin) * (columns.end - columns.begin));
  }

 private:
  bool count_padding_;
  std::vector<PoolSpan> rows_;
  std::vector<PoolSpan> columns_;
};

void max_of_large_windows(const MaxPool& k) {
  const Grid grid(k.window, k.input, k.output);
  const int64_t width = k.input.shape[2];
  for_each_plane(k.input, k.output, [&](int64_t plane, const float* input, float* output) {
    int32_t* positions = k.positions.data<int32_t>() + plane * plane_size(k.output);
    grid.for_each([&](int64_t index, const PoolSpan& rows, const PoolSpan& columns) {
      int64_t best = rows.begin * width + columns.begin;
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        for (int64_t at = row * width + columns.begin; at < row * width + columns.end; ++at) {
          if (input[at] > input[best] || std::isnan(input[at])) best = at;
        }
      }
      output[index] = input[best];
      positions[index] = static_cast<int32_t>(best);
    });
  });
}

View as_images(View planes) {
  planes.shape.insert(1, 1);
  planes.strides.insert(1, planes.strides[0]);
  return planes;
}

// With a lane for each window, and the taps in row-major order.
void max_of_band(const Windows& windows, const Band& band, const Patches& patches,
                 const Planes planes, float* best, int32_t* positions) {
  // Offsets count from the band's first plane, and only their low bits are needed.
  HWY_ALIGN uint32_t starts[cpu::kMostBandPixels] = {};
  for (int64_t image = 1; image < band.images; ++image) {
    std::fill_n(starts + image * windows.output_plane, windows.output_plane,
                static_cast<uint32_t>(image * windows.input_plane));
  }
  const Ints none = hn::Set(kInts, -1);
  for (int64_t i = 0; i < band.pixels; i += kLanes) {
    Floats largest = splat(kLowest);
    Ints chosen = none;
    for (int64_t tap = 0; tap < windows.taps; ++tap) {
      for (const Piece& piece : patches.pieces(tap, i, 1)) {
        const Floats values = read_piece(piece, planes);
        const Mask is_first = hn::RebindMask(kFloats, hn::Eq(chosen, none));
        const Mask wins =
            hn::And(used_lanes(piece),
                    hn::Or(hn::Or(hn::Gt(values, largest), hn::IsNaN(values)), is_first));
        const Words start =
            hn::Set(kWords, static_cast<uint32_t>(piece.offset)) - hn::Load(kWords, starts + i);
        largest = hn::IfThenElse(wins, values, largest);
        chosen = hn::IfThenElse(hn::RebindMask(kInts, wins),
                                hn::BitCast(kInts, start) + lanes_of(piece), chosen);
      }
    }
    store(largest, best + i);
    hn::Store(chosen, kInts, positions + i);
  }
}

constexpr int kNarrowWindow = 4;

/// The bits of a LaneSums over the window, without the cost of its empty lanes.
HWY_INLINE float sum_narrow_window(const float* plane, int64_t width, const PoolSpan& rows,
                                   const PoolSpan& columns) {
  const int64_t count = columns.end - columns.begin;
  float lanes[kNarrowWindow] = {};
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* values = plane + row * width + columns.begin;
#pragma GCC unroll 4
    for (int i = 0; i < kNarrowWindow; ++i) {
      if (i < count) lanes[i] += values[i];
    }
  }
  return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
}

}  // namespace

void max_pool(const MaxPool& k) {
  constexpr int64_t kMostTaps = 25;
  const auto& [rows, columns, count_padding] = k.window;
  if (rows.size * columns.size > kMostTaps) return max_of_large_windows(k);
  const View input = as_images(k.input);
  const View output = as_images(k.output);
  const Windows windows(
      input.shape, output.shape, {rows.size, columns.size},
      {{rows.stride, columns.stride}, {rows.padding, columns.padding}, {1, 1}, 1});
  for_each_band(windows, input, [&](const Band& band, const Patches& patches, int64_t) {
    HWY_ALIGN float best[cpu::kMostBandPixels];
    HWY_ALIGN int32_t positions[cpu::kMostBandPixels];
    max_of_band(windows, band, patches, cpu::read_planes(input, band, patches, 0, 1), best,
                positions);
    const int64_t first = band.image * windows.output_plane + band.first_pixel;
    write_row(output, first, band.pixels, best);
    std::copy_n(positions, band.pixels, k.positions.data<int32_t>() + first);
  });
}

void max_pool_grad(const MaxPoolGrad& k) {
  const int64_t outputs = plane_size(k.grad_output);
  for_each_plane(k.grad_output, k.grad_input, [&](int64_t plane, const float* grad, float* result) {
    const int32_t* positions = k.positions.data<int32_t>() + plane * outputs;
    std::fill_n(result, plane_size(k.grad_input), 0.0F);
    for (int64_t i = 0; i < outputs; ++i) result[positions[i]] += grad[i];
  });
}

void avg_pool(const AvgPool& k) {
  const Grid grid(k.window, k.input, k.output);
  const int64_t width = k.input.shape[2];
  for_each_plane(k.input, k.output, [&](int64_t, const float* input, float* output) {
    grid.for_each(
        [&](int64_t index, const PoolSpan& rows, const PoolSpan& columns) LOCKSTEP_INLINE {
          if (columns.end - columns.begin <= kNarrowWindow) {
            output[index] =
                sum_narrow_window(input, width, rows, columns) / grid.divisor(rows, columns);
            return;
          }
          LaneSums sum;
          for (int64_t row = rows.begin; row < rows.end; ++row) {
            const float* values = input + row * width + columns.begin;
            for_each_part(columns.end - columns.begin,
                          [&](int64_t i, int64_t lanes, int part)
                              LOCKSTEP_INLINE { sum[part] += load(values + i, lanes); });
          }
          output[index] = sum.total() / grid.divisor(rows, columns);
        });
  });
}

void avg_pool_grad(const AvgPoolGrad& k) {
  const Grid grid(k.window, k.grad_input, k.grad_output);
  const int64_t width = k.grad_input.shape[2];
  for_each_plane(k.grad_output, k.grad_input, [&](int64_t, const float* grad, float* result) {
    std::fill_n(result, plane_size(k.grad_input), 0.0F);
    grid.for_each([&](int64_t index, const PoolSpan& rows, const PoolSpan& columns)
                      LOCKSTEP_INLINE {
                        const float share = grad[index] / grid.divisor(rows, columns);
                        for (int64_t row = rows.begin; row < rows.end; ++row) {
                          for (int64_t i = columns.begin; i < columns.end; ++i)
                            result[row * width + i] += share;
                        }
                      });
  });
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
LOCKSTEP_REGISTER_SIMD(MaxPool, max_pool);
LOCKSTEP_REGISTER_SIMD(MaxPoolGrad, max_pool_grad);
LOCKSTEP_REGISTER_SIMD(AvgPool, avg_pool);
LOCKSTEP_REGISTER_SIMD(AvgPoolGrad, avg_pool_grad);
}  // namespace lockstep::kernels
#endif
