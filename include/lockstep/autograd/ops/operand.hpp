#pragma once

#include <concepts>

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// An argument of an elementwise op: a tensor or a number. A number widens the result's type only
/// where it is of a higher kind (bool, then integer, then floating-point) than every tensor.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  template <std::floating_point T>
  Operand(T value) : real_(value), number_type_(DType::float32) {}
  template <std::integral T>
  Operand(T value)
      : real_(static_cast<double>(value)),
        whole_(static_cast<int64_t>(value)),
        number_type_(std::same_as<T, bool> ? DType::boolean : DType::int64) {}

  bool is_number() const { return number_type_.has_value(); }
  /// Undefined for a number.
  const Tensor& tensor() const { return tensor_; }
  /// For a number: bool, int64 or fp32.
  DType number_type() const { return *number_type_; }
  double real() const { return real_; }
  int64_t whole() const { return whole_; }

 private:
  Tensor tensor_;
  double real_ = 0;
  int64_t whole_ = 0;
  std::optional<DType> number_type_;
};

}  // namespace lockstep
