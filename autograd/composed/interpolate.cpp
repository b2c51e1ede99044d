#include "lockstep/autograd/ops/resampling.hpp"

#include <algorithm>
#include <cmath>

#include "autograd/composed/operands.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/pooling.hpp"

namespace lockstep {
namespace {

/// The input positions that one output element reads along an axis, with their weights.
using Taps = std::vector<std::pair<int64_t, double>>;

/// Keys's cubic kernel, whose slope at 1 is `a`.
double cubic_weight(double distance, double a) {
  const double x = std::abs(distance);
  if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

/// The change of one axis from `inputs` elements to `outputs`.
struct AxisResize {
  const InterpolateOptions& options;
  int64_t inputs;
  int64_t outputs;
  double step;  // between outputs, in inputs

  bool is_cubic() const { return options.mode == Interpolation::bicubic; }

  double filter(double distance) const {
    if (!is_cubic()) return std::max(1 - std::abs(distance), 0.0);
    return cubic_weight(distance, options.antialias ? -0.5 : -0.75);
  }

  /// In fp32, since PyTorch's choice at a boundary depends on that rounding.
  int64_t nearest(int64_t output) const {
    const float offset = options.mode == Interpolation::nearest_exact ? 0.5F : 0.0F;
    const float position = (static_cast<float>(output) + offset) * static_cast<float>(step);
    return std::min(static_cast<int64_t>(position), inputs - 1);
  }

  Taps taps(int64_t output) const {
    const auto place = static_cast<double>(output);
    if (options.antialias) return widened_taps(step * (place + 0.5));
    const double centre = options.align_corners ? step * place : step * (place + 0.5) - 0.5;
    const auto below = static_cast<int64_t>(std::floor(centre));
    const int64_t reach = is_cubic() ? 2 : 1;
    Taps result;
    for (int64_t at = below + 1 - reach; at <= below + reach; ++at) {
      result.emplace_back(std::clamp<int64_t>(at, 0, inputs - 1),
                          filter(centre - static_cast<double>(at)));
    }
    return result;
  }

  Taps widened_taps(double centre) const {
    const double stretch = std::max(step, 1.0);
    const double reach = (is_cubic() ? 2 : 1) * stretch;
    const int64_t end = std::min<int64_t>(std::llround(centre + reach), inputs);
    Taps result;
    double total = 0;
    for (auto at = std::max<int64_t>(std::llround(centre - reach), 0); at < end; ++at) {
      result.emplace_back(at, filter((static_cast<double>(at) + 0.5 - centre) / stretch));
      total += result.back().second;
    }
    for (auto& tap : result) tap.second /= total != 0 ? total : 1;
    if (result.empty()) result.emplace_back(inputs - 1, 0);
    return result;
  }

  Tensor choose(const Tensor& x, int axis) const {
    std::vector<int64_t> sources(outputs);
    for (int64_t i = 0; i < outputs; ++i) sources[i] = nearest(i);
    return index_select(x, axis, indices_on(x.device(), sources));
  }

  Tensor average(const Tensor& x, int axis) const {
    Shape shape = x.shape();
    const int64_t inner = Shape(shape.begin() + axis + 1, shape.end()).numel();
    shape[axis] = outputs;
    return adaptive_avg_pool2d(x.reshape({-1, inputs, inner}), {outputs, inner}).reshape(shape);
  }

  Tensor blend(const Tensor& x, int axis) const {
    std::vector<Taps> all;
    size_t most = 0;
    for (int64_t i = 0; i < outputs; ++i) most = std::max(most, all.emplace_back(taps(i)).size());
    Tensor result;
    std::vector<int64_t> sources(outputs);
    std::vector<float> weights(outputs);
    for (size_t tap = 0; tap < most; ++tap) {
      for (int64_t i = 0; i < outputs; ++i) {
        sources[i] = all[i][std::min(tap, all[i].size() - 1)].first;
        weights[i] = tap < all[i].size() ? static_cast<float>(all[i][tap].second) : 0;
      }
      const Tensor factors = from_memory(weights.data(), {outputs}, DType::float32, x.device());
      const Tensor picked = index_select(x, axis, indices_on(x.device(), sources));
      const Tensor term = picked * along_axis(factors, axis, x.dim());
      result = tap == 0 ? term : result + term;
    }
    return result;
  }
};

AxisResize plan_resize(const Tensor& input, int axis, const InterpolateOptions& options) {
  const auto inputs = static_cast<double>(input.size(axis));
  const auto own = [&](const auto& list) {
    return static_cast<double>(list[list.size() == 1 ? 0 : axis - 2]);
  };
  const bool by_factor = options.size.empty();
  const double outputs =
      by_factor ? std::floor(inputs * own(options.scale_factor)) : own(options.size);
  if (!(inputs >= 1 && outputs >= 1 && outputs <= 0x1p24)) {
    refuse("interpolate",
           "axis {} of {} would get the size {}; it must not be empty, and get from 1 to 2^24 "
           "elements",
           axis, input.shape(), outputs);
  }
  double step = by_factor ? 1 / own(options.scale_factor) : inputs / outputs;
  if (options.align_corners) step = outputs > 1 ? (inputs - 1) / (outputs - 1) : 0;
  return {options, input.size(axis), static_cast<int64_t>(outputs), step};
}

}  // namespace

Tensor interpolate(const Tensor& input, const InterpolateOptions& options) {
  using enum Interpolation;
  const int axes = input.dim() - 2;
  const int64_t given = options.size.size() + std::ssize(options.scale_factor);
  if (axes < 1 || axes > 3) {
    refuse("interpolate", "the input has shape {}; give [N, C] and one to three more axes",
           input.shape());
  }
  if (options.size.empty() == options.scale_factor.empty() || (given != 1 && given != axes)) {
    refuse("interpolate", "give either size or scale_factor, with one value or {} for the input {}",
           axes, input.shape());
  }
  const bool chooses = options.mode == nearest || options.mode == nearest_exact;
  if ((chooses || options.mode == area) && (options.align_corners || options.antialias)) {
    refuse("interpolate", "align_corners and antialias need the mode linear or bicubic");
  }
  if (!chooses) require_floats("interpolate", input, 3, 5, "[N, C, ...]");
  Tensor result = chooses ? input : in_fp32(input);
  for (int axis = input.dim() - 1; axis >= 2; --axis) {
    const AxisResize resize = plan_resize(input, axis, options);
    if (resize.outputs == resize.inputs && (options.mode != bicubic || resize.step == 1)) continue;
    result = chooses                ? resize.choose(result, axis)
             : options.mode == area ? resize.average(result, axis)
                                    : resize.blend(result, axis);
  }
  return result.is_same(input) ? input.clone() : narrowed_like(input, result);
}

}  // namespace lockstep
