// Tensors as Eigen matrices and back, without a copy. This header alone needs Eigen 3.4, so
// <lockstep/lockstep.hpp> leaves it out.
#pragma once

#include <Eigen/Core>
#include <type_traits>

#include "lockstep/autograd/interop.hpp"

namespace lockstep {
namespace detail {

template <class Scalar>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<Scalar, float>)
    return DType::float32;
  else if constexpr (std::is_same_v<Scalar, Eigen::bfloat16>)
    return DType::bfloat16;
  else if constexpr (std::is_same_v<Scalar, Eigen::half>)
    return DType::float16;
  else if constexpr (std::is_same_v<Scalar, int64_t>)
    return DType::int64;
  else if constexpr (std::is_same_v<Scalar, int32_t>)
    return DType::int32;
  else if constexpr (std::is_same_v<Scalar, uint8_t>)
    return DType::uint8;
  else if constexpr (std::is_same_v<Scalar, bool>)
    return DType::boolean;
  else
    static_assert(sizeof(Scalar) == 0, "no tensor holds this type; convert it to float");
}

template <class Scalar>
using RowMajorMatrix = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using AnyStrides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
template <class Matrix>
using StridedMap = Eigen::Map<Matrix, Eigen::Unaligned, AnyStrides>;

template <class Matrix>
StridedMap<Matrix> map_of(const View& view) {
  using Scalar = typename Matrix::Scalar;
  if (!view) throw Error("an undefined tensor is no Eigen matrix");
  if (view.device != Device::cpu || view.dtype != dtype_of<Scalar>() || view.dim() > 2) {
    throw Error(std::string("this Eigen matrix needs a ") + to_string(dtype_of<Scalar>()) +
                " tensor of at most two axes on the cpu, but the tensor is " +
                to_string(view.dtype) + " " + to_string(view.shape) + " on " +
                to_string(view.device) + "; use to() or reshape()");
  }
  const auto size = [&](int axis) { return axis < view.dim() ? view.shape[axis] : 1; };
  const auto stride = [&](int axis) { return size(axis) > 1 ? view.strides[axis] : 1; };
  if (view.numel() > 0 && (stride(0) == 0 || stride(1) == 0)) {
    throw Error("Eigen cannot map an expanded tensor, whose elements share memory; clone() it");
  }
  return {view.data<Scalar>(), size(0), size(1), AnyStrides(stride(0), stride(1))};
}

}  // namespace detail

/// A read-only Eigen::Map of a tensor's values. Like the View in it, keep it briefly.
template <class Scalar>
class EigenView : public detail::StridedMap<const detail::RowMajorMatrix<Scalar>> {
 public:
  explicit EigenView(View view)
      : EigenView::Map(detail::map_of<const detail::RowMajorMatrix<Scalar>>(view)),
        view_(std::move(view)) {}

 private:
  View view_;
};

/// A tensor of one axis is a column.
template <class Scalar = float>
EigenView<Scalar> as_eigen(const Tensor& tensor) {
  return EigenView<Scalar>(tensor);
}

/// Calls `write` with a writable Eigen::Map, under the rules of write_in_place().
template <class Scalar = float, class Write>
void write_as_eigen(const Tensor& tensor, Write write) {
  write_in_place(tensor, [&](const View& view) {
    auto map = detail::map_of<detail::RowMajorMatrix<Scalar>>(view);
    write(map);
  });
}

/// A CPU tensor over a matrix, an array, or a block or map of one, under the rules of from_blob().
/// A vector type gives one axis. A matrix that is moved in lives as long as the tensor needs it.
template <class Dense>
Tensor from_eigen(Dense&& dense) {
  using Type = std::remove_reference_t<Dense>;
  static_assert(
      !std::is_const_v<Type> && (Type::Flags & Eigen::DirectAccessBit) != 0 &&
          (Type::Flags & Eigen::LvalueBit) != 0,
      "from_eigen needs writable memory; for a constant or an expression, move a copy in");
  const auto over = [](Type& values, std::shared_ptr<void> owner) {
    constexpr bool kIsVector = Type::IsVectorAtCompileTime;
    return from_blob(values.data(),
                     kIsVector ? Shape{values.size()} : Shape{values.rows(), values.cols()},
                     {.strides = kIsVector ? Shape{values.innerStride()}
                                           : Shape{values.rowStride(), values.colStride()},
                      .dtype = detail::dtype_of<typename Type::Scalar>(),
                      .device = Device::cpu,
                      .owner = std::move(owner)});
  };
  if constexpr (std::is_base_of_v<Eigen::PlainObjectBase<Type>, Type> &&
                !std::is_lvalue_reference_v<Dense>) {
    const auto kept = std::make_shared<Type>(std::forward<Dense>(dense));
    return over(*kept, kept);
  } else {
    return over(dense, nullptr);
  }
}

}  // namespace lockstep
