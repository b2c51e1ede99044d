#include "lockstep/autograd/ops/padding.hpp"

#include <algorithm>

#include "autograd/composed/operands.hpp"
#include "lockstep/autograd/ops/shape.hpp"

namespace lockstep {
namespace {

/// The `width` slices that go before the axis, or after it.
Tensor margin(const Tensor& x, int axis, int64_t width, bool is_after, PaddingMode mode) {
  const int64_t size = x.size(axis);
  if (width == 0) return x.narrow(axis, 0, 0);
  const int64_t most = mode == PaddingMode::reflect                 ? size - 1
                       : mode == PaddingMode::circular || size == 0 ? size
                                                                    : width;
  if (width > most) {
    refuse("pad", "axis {} of {} can fill a width of {} in this mode, not {}; pad in several steps",
           axis, x.shape(), std::max<int64_t>(most, 0), width);
  }
  if (mode == PaddingMode::circular) return x.narrow(axis, is_after ? 0 : size - width, width);
  if (mode == PaddingMode::reflect)
    return flip(x.narrow(axis, is_after ? most - width : 1, width), {axis});
  Shape shape = x.shape();
  shape[axis] = width;
  return x.narrow(axis, is_after ? size - 1 : 0, 1).expand(shape);
}

}  // namespace

Tensor pad(const Tensor& x, const std::vector<int64_t>& widths, PaddingMode mode) {
  if (mode == PaddingMode::zeros || widths.empty() || widths.size() % 2 != 0 ||
      std::ssize(widths) / 2 > x.dim()) {
    return pad(x, widths);  // which refuses a list that does not fit
  }
  std::vector<int64_t> cuts = widths;
  for (int64_t& cut : cuts) cut = std::min<int64_t>(cut, 0);
  const bool cuts_any = std::ranges::min(cuts) < 0;
  // As in PyTorch, what wraps around is what is left after cutting.
  Tensor result = cuts_any && mode == PaddingMode::circular ? pad(x, cuts) : x;
  for (size_t i = 0; i < widths.size(); i += 2) {
    const int axis = x.dim() - 1 - static_cast<int>(i / 2);
    const Tensor before = margin(result, axis, widths[i] - cuts[i], false, mode);
    const Tensor after = margin(result, axis, widths[i + 1] - cuts[i + 1], true, mode);
    result = cat({before, result, after}, axis);
  }
  return cuts_any && mode != PaddingMode::circular ? pad(result, cuts) : result;
}

}  // namespace lockstep
