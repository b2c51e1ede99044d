#include "lockstep/autograd/ops/distance.hpp"

#include <cmath>

#include "autograd/composed/operands.hpp"
#include "autograd/ops/elementwise.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/reduction.hpp"

namespace lockstep {

Tensor cdist(const Tensor& a, const Tensor& b, double p) {
  for (const Tensor& x : {a, b})
    require_floats("cdist", x, 2, Shape::kMaxDims - 1, "[..., rows, width]");
  if (a.size(-1) != b.size(-1)) {
    refuse("cdist", "the rows of {} and {} must have one width", a.shape(), b.shape());
  }
  const Tensor rows_of_a = in_fp32(a).unsqueeze(-2);
  const Tensor differences = rows_of_a - in_fp32(b).unsqueeze(-3);
  return norm(differences, p, -1).to(promote(a.dtype(), b.dtype()));
}

Tensor pdist(const Tensor& x, double p) {
  require_floats("pdist", x, 2, 2, "[rows, width]");
  std::vector<int64_t> earlier, later;
  for (int64_t i = 0; i < x.size(0); ++i) {
    for (int64_t j = i + 1; j < x.size(0); ++j) {
      earlier.push_back(i);
      later.push_back(j);
    }
  }
  const Tensor rows = in_fp32(x);
  const Tensor first = index_select(rows, 0, indices_on(x.device(), earlier));
  return narrowed_like(x, norm(first - index_select(rows, 0, indices_on(x.device(), later)), p, 1));
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, int axis, double eps) {
  const Shape shape = broadcast_shapes(Op("cosine_similarity", {}), a.shape(), b.shape());
  const auto direction = [&](const Tensor& x) {
    const Tensor whole = in_fp32(x).expand(shape);
    return whole / clamp(norm(whole, 2, axis, true), eps, INFINITY);
  };
  const Tensor first = direction(a);
  const DType dtype = promote(a.dtype(), b.dtype());
  return (first * direction(b)).sum(axis).to(is_floating(dtype) ? dtype : DType::float32);
}

}  // namespace lockstep
