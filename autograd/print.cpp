#include <algorithm>
#include <cmath>
#include <ostream>

#include "autograd/tape/arrays.hpp"
#include "lockstep/autograd/grad.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

constexpr int64_t kMostElementsInFull = 1000;
constexpr int64_t kEdge = 3;  // entries at each end of a summarised axis
constexpr size_t kLineWidth = 100;
constexpr std::string_view kOpening = "tensor(";

/// One notation for all values, so that they line up.
std::vector<std::string> format_reals(const std::vector<float>& values) {
  float largest = 0;
  float smallest = INFINITY;
  bool all_whole = true;
  for (float value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    largest = std::max(largest, std::abs(value));
    smallest = std::min(smallest, std::abs(value));
    all_whole &= value == std::trunc(value);
  }
  const bool scientific = largest >= 1e8F || smallest < 1e-4F;
  std::vector<std::string> words;
  for (float value : values) {
    if (!std::isfinite(value)) {
      words.emplace_back(std::isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
    } else if (scientific) {
      words.push_back(fmt::format("{:.4e}", value));
    } else {
      words.push_back(all_whole ? fmt::format("{:.0f}.", value) : fmt::format("{:.4f}", value));
    }
  }
  return words;
}

class Printer {
 public:
  explicit Printer(const Tensor& tensor)
      : shape_(tensor.shape()), summarises_(tensor.numel() > kMostElementsInFull) {
    if (is_floating(tensor.dtype())) {
      std::vector<float> values;
      collect(tensor, values);
      words_ = format_reals(values);
    } else {
      std::vector<int64_t> values;
      collect(tensor, values);
      const bool is_bool = tensor.dtype() == DType::boolean;
      for (int64_t value : values) {
        words_.push_back(is_bool ? fmt::format("{}", value != 0) : std::to_string(value));
      }
    }
    for (const std::string& word : words_) width_ = std::max(width_, word.size());
  }

  void append(std::string& text, int axis = 0) {
    if (axis == shape_.size()) {
      const std::string& word = words_[next_word_++];
      text.append(width_ - word.size(), ' ') += word;
      return;
    }
    text += '[';
    for (int64_t i = 0; i < shape_[axis]; ++i) {
      if (i > 0) separate(text, axis);
      if (i == kEdge && is_cut(shape_[axis])) {
        text += "...";
        i = shape_[axis] - kEdge - 1;
      } else {
        append(text, axis + 1);
      }
    }
    text += ']';
  }

 private:
  bool is_cut(int64_t size) const { return summarises_ && size > 2 * kEdge; }

  /// Reads the shown elements alone.
  template <class T>
  void collect(const Tensor& part, std::vector<T>& values) const {
    if (!summarises_ || part.dim() == 0) {
      const std::vector<T> all = part.to_vector<T>();
      values.insert(values.end(), all.begin(), all.end());
      return;
    }
    for (int64_t i = 0; i < part.size(0); ++i) {
      if (i == kEdge && is_cut(part.size(0))) i = part.size(0) - kEdge;
      collect(part[i], values);
    }
  }

  void separate(std::string& text, int axis) const {
    text += ',';
    const size_t column = text.size() - (text.rfind('\n') + 1);
    const int inner_axes = shape_.size() - 1 - axis;
    if (inner_axes == 0 && column + width_ + 2 <= kLineWidth) {
      text += ' ';
    } else {
      text.append(std::max(inner_axes, 1), '\n').append(kOpening.size() + axis + 1, ' ');
    }
  }

  Shape shape_;
  bool summarises_;
  std::vector<std::string> words_;
  size_t width_ = 0;
  size_t next_word_ = 0;
};

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "tensor(undefined)";
  std::string text(kOpening);
  const bool has_values = tensor.numel() > 0 && tensor.device() != Device::meta;
  if (has_values) {
    const NoGrad no_grad;
    const View held = acquire(tensor);  // so that a sharded parameter is fetched once
    Printer(tensor).append(text);
  } else {
    text += tensor.numel() == 0 ? "[]" : "...";
  }
  if (!has_values || tensor.numel() > kMostElementsInFull) {
    text += fmt::format(", shape={}", tensor.shape());
  }
  if (tensor.dtype() != DType::float32) text += fmt::format(", dtype={}", tensor.dtype());
  if (tensor.device() != Device::cpu) text += fmt::format(", device={}", tensor.device());
  if (tensor.requires_grad()) text += ", requires_grad";
  return text + ")";
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  return stream << to_string(tensor);
}
std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
  return stream << to_string(shape);
}
std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }
std::ostream& operator<<(std::ostream& stream, Device device) {
  return stream << to_string(device);
}

}  // namespace lockstep
