#pragma once

#include <utility>
#include <vector>

#include "kernels/launch.hpp"

namespace lockstep::kernels {

enum class Epilogue : uint8_t {
  none,       // out = sum
  gelu,       // out = GELU(sum), by the tanh formula; `aux`, if present, receives the sum
  gelu_grad,  // out = sum × GELU'(aux)
};

/// out = epilogue(sum), where sum = a · b + bias + addend is computed in fp32. The order in which
/// an element's terms are added depends on the shapes alone.
///
/// The operands are matrices, or all have one more axis in front: a batch, whose stride may be 0
/// in `a` and `b`. These two have one floating type, and stride 1 along one of their last two axes.
/// The others have stride 1 along their last axis; their type is that of `out`, which is that of
/// `a` or fp32. Any size may be 0.
struct Matmul {
  static constexpr const char* kName = "matmul";
  View a;       // [m, k]
  View b;       // [k, n]
  View out;     // [m, n]
  View bias;    // [n], optional
  View addend;  // [m, n], optional; it may be `out` itself
  Epilogue epilogue = Epilogue::none;
  View aux;       // [m, n]
  View row_sums;  // [m], fp32, optional, without a batch: receives the sum of each row of `a`

  double operations() const {
    return 2 * static_cast<double>(out.numel()) * static_cast<double>(a.shape[-1]);
  }
};

/// Independent products without a batch, such as those of a layer's experts. Each gives the bits
/// that it would give alone.
struct GroupedMatmul {
  static constexpr const char* kName = "grouped_matmul";
  std::vector<Matmul> products;

  double operations() const {
    double total = 0;
    for (const Matmul& product : products) total += product.operations();
    return total;
  }
};

inline View transposed(View matrix) {
  std::swap(matrix.shape[0], matrix.shape[1]);
  std::swap(matrix.strides[0], matrix.strides[1]);
  return matrix;
}

}  // namespace lockstep::kernels
