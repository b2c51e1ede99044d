#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>

namespace lockstep {

/// A short list of sizes, strides or axes, held inline. A negative index counts from the end.
class Shape {
 public:
  static constexpr int kMaxDims = 8;

  Shape() = default;
  Shape(std::initializer_list<int64_t> values) : Shape(values.begin(), values.end()) {}
  template <class Iterator>
  requires requires(Iterator it) { *it; }
  Shape(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t operator[](int index) const { return values_[index < 0 ? index + size_ : index]; }
  int64_t& operator[](int index) { return values_[index < 0 ? index + size_ : index]; }
  const int64_t* begin() const { return values_; }
  const int64_t* end() const { return values_ + size_; }
  int64_t* begin() { return values_; }
  int64_t* end() { return values_ + size_; }

  void push_back(int64_t value) {
    if (size_ == kMaxDims) too_many_dims();
    values_[size_++] = value;
  }
  void insert(int position, int64_t value);
  void erase(int position);

  /// The product of the sizes.
  int64_t numel() const {
    int64_t count = 1;
    for (int64_t value : *this) count *= value;
    return count;
  }

  friend bool operator==(const Shape& a, const Shape& b) {
    if (a.size_ != b.size_) return false;
    for (int i = 0; i < a.size_; ++i) {
      if (a.values_[i] != b.values_[i]) return false;
    }
    return true;
  }

 private:
  [[noreturn]] static void too_many_dims();

  int64_t values_[kMaxDims] = {};
  int size_ = 0;
};

/// Such as "[2, 3]".
std::string to_string(const Shape& shape);

}  // namespace lockstep
