// Python's subscripts. With `using namespace lockstep::indexing`:
//
//   x[1:, ids, None, ...]    index(x, {Slice(1), ids, None, Ellipsis})
//   x[mask] = 0              index_put_(x, {mask}, 0)
#pragma once

#include <span>
#include <variant>

#include "lockstep/autograd/ops/operand.hpp"

namespace lockstep {
namespace indexing {

/// start:end:step. An end that is left out may be `None`.
struct Slice {
  explicit Slice(std::optional<int64_t> start = {}, std::optional<int64_t> end = {},
                 int64_t step = 1)
      : start(start.value_or(0)), end(end.value_or(INT64_MAX)), step(step) {}

  int64_t start;
  int64_t end;
  int64_t step;
};

/// As a subscript, a new axis of size 1.
inline constexpr std::nullopt_t None = std::nullopt;

/// All the axes that no other subscript takes.
inline constexpr struct EllipsisTag {
} Ellipsis;

/// A tensor holds integers, which count from the end if negative, or is a bool mask.
using Subscript = std::variant<int64_t, Slice, std::nullopt_t, EllipsisTag, Tensor>;
using Subscripts = std::initializer_list<Subscript>;

}  // namespace indexing

/// A view if no subscript is a tensor, and otherwise a copy. A mask makes the result's size depend
/// on values, as nonzero() does, so it waits for a GPU and cannot be planned.
Tensor index(const Tensor& x, std::span<const indexing::Subscript> subscripts);
inline Tensor index(const Tensor& x, indexing::Subscripts subscripts) {
  return index(x, std::span(subscripts.begin(), subscripts.size()));
}

/// Writes `values`, which broadcast, to those elements, or adds them. Of repeated indices the last
/// write wins, and additions go in order.
void index_put_(const Tensor& x, std::span<const indexing::Subscript> subscripts,
                const Operand& values, bool accumulate = false);
inline void index_put_(const Tensor& x, indexing::Subscripts subscripts, const Operand& values,
                       bool accumulate = false) {
  index_put_(x, std::span(subscripts.begin(), subscripts.size()), values, accumulate);
}

/// The same on a copy.
Tensor index_put(const Tensor& x, indexing::Subscripts subscripts, const Operand& values,
                 bool accumulate = false);

/// A copy of `input` in which the places where `mask` holds take the first elements of `source`, in
/// row-major order.
Tensor masked_scatter(const Tensor& input, const Tensor& mask, const Tensor& source);

}  // namespace lockstep
