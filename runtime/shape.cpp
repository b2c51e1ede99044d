#include "lockstep/runtime/shape.hpp"

#include "runtime/fail.hpp"

namespace lockstep {

void Shape::insert(int position, int64_t value) {
  push_back(value);
  for (int i = size_ - 1; i > position; --i) values_[i] = values_[i - 1];
  values_[position] = value;
}

void Shape::erase(int position) {
  if (position < 0) position += size_;
  for (int i = position + 1; i < size_; ++i) values_[i - 1] = values_[i];
  values_[--size_] = 0;
}

void Shape::too_many_dims() { fail("a tensor has at most {} axes; merge some first", kMaxDims); }

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (int64_t size : shape) text += (text.size() > 1 ? ", " : "") + std::to_string(size);
  return text + "]";
}

}  // namespace lockstep
