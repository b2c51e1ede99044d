#include "lockstep/autograd/ops/segments.hpp"

#include <algorithm>
#include <bit>

#include "autograd/composed/operands.hpp"
#include "autograd/ops/axes.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/division.hpp"
#include "lockstep/autograd/ops/embedding.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/shape.hpp"

namespace lockstep {
namespace {

Tensor scatter_largest(const Tensor& input, int axis, const Tensor& index, const Tensor& source,
                       bool include_self) {
  Op op("scatter_reduce", {input, source, index});
  for (const Tensor& each : {input, source, index}) op.save(each);
  const Tensor order = argsort(source, axis);  // the last write wins
  const Tensor ordered_index = gather(index, axis, order);
  Tensor largest = scatter(input, axis, ordered_index, gather(source, axis, order));
  if (include_self) largest = maximum(largest, input);
  op.save(largest);
  return op.finish(std::move(largest), [axis, include_self](Backward& b) {
    const Tensor places = b.saved(2);
    const Tensor result = b.saved(3);
    Tensor own = in_fp32(logical_or(b.saved(0) == result, isnan(b.saved(0))));
    if (!include_self) own = scatter(own, axis, places, 0.0);
    const Tensor is_largest = b.saved(1) == gather(result, axis, places);
    const Tensor reaches = in_fp32(logical_or(is_largest, isnan(b.saved(1))));
    const Tensor share = b.grad() / scatter_add(own, axis, places, reaches);
    if (b.needs_grad(0)) b.set_grad(0, share * own);
    if (b.needs_grad(1)) b.set_grad(1, gather(share, axis, places) * reaches);
  });
}

/// For each place of `model`, the product of what `index` sends there.
Tensor scattered_products(const Tensor& model, int axis, const Tensor& index,
                          const Tensor& source) {
  const auto [keys, order] = sort(index, axis);
  Tensor running = gather(source, axis, order);
  for (int64_t reach = 1; reach < index.size(axis); reach *= 2) {
    const Tensor later_keys = keys.slice(axis, reach);
    const Tensor together = later_keys == keys.slice(axis, 0, -reach);
    const Tensor earlier = where(together, running.slice(axis, 0, -reach), 1);
    running = cat({running.slice(axis, 0, reach), running.slice(axis, reach) * earlier}, axis);
  }
  // Only the last of each run holds the whole product. The others go to a spare slice.
  const int64_t spare = model.size(axis);
  const Tensor next = cat({keys.slice(axis, 1), full_like(keys.slice(axis, 0, 1), -1)}, axis);
  Shape shape = model.shape();
  ++shape[axis];
  const Tensor factors = ones(shape, running.dtype(), model.device());
  return scatter(factors, axis, where(keys != next, keys, spare), running).narrow(axis, 0, spare);
}

}  // namespace

Tensor scatter_reduce(const Tensor& input, int axis, const Tensor& index, const Tensor& source,
                      ScatterReduction reduction, bool include_self) {
  using enum ScatterReduction;
  axis = existing_axis("scatter_reduce", axis, input.dim());
  const DType dtype = promote(input.dtype(), source.dtype());
  const Tensor own = in_wide_type(input.to(dtype));
  // This also checks the indices and the shapes.
  const Tensor counts =
      scatter_add(full(input.shape(), include_self ? 1 : 0, DType::int64, input.device()), axis,
                  index, ones({}, DType::int64, input.device()).expand(source.shape()));
  Tensor terms = in_wide_type(source.to(dtype));
  for (int each = 0; each < index.dim(); ++each) terms = terms.narrow(each, 0, index.size(each));
  const Tensor places = index.to(DType::int64);
  if (reduction == amax) return scatter_largest(own, axis, places, terms, include_self).to(dtype);
  if (reduction == amin) {
    const Tensor negated = -own;
    return (-scatter_largest(negated, axis, places, -terms, include_self)).to(dtype);
  }
  const Tensor start = include_self ? own : scatter(own, axis, places, reduction == prod ? 1 : 0);
  if (reduction == prod) return (start * scattered_products(own, axis, places, terms)).to(dtype);
  const Tensor sums = scatter_add(start, axis, places, terms);
  if (reduction == sum) return sums.to(dtype);
  const Tensor divisor = maximum(counts, 1);
  return (is_floating(dtype) ? sums / divisor : floor_divide(sums, divisor)).to(dtype);
}

Tensor embedding_bag(const Tensor& ids, const Tensor& weight, const EmbeddingBagOptions& options) {
  const Tensor& offsets = options.offsets;
  const Tensor& factors = options.per_sample_weights;
  if (ids.dim() != (offsets.defined() ? 1 : 2) || (offsets.defined() && offsets.dim() != 1)) {
    refuse("embedding_bag",
           "the ids have shape {}; give [bags, size], or one axis of them and one of offsets",
           ids.shape());
  }
  if (factors.defined() && factors.shape() != ids.shape()) {
    refuse("embedding_bag", "per_sample_weights has shape {}, but the ids {}", factors.shape(),
           ids.shape());
  }
  Tensor rows = embedding(ids.flatten(), weight);
  if (factors.defined()) rows = rows * factors.reshape({ids.numel(), 1}).to(rows.dtype());
  const Tensor places = arange(ids.numel(), DType::int64, ids.device());
  const Tensor bags = offsets.defined() ? searchsorted(offsets, places, true) - 1
                                        : floor_divide(places, ids.size(1));
  const Tensor nothing = zeros({(offsets.defined() ? offsets : ids).size(0), rows.size(1)},
                               rows.dtype(), rows.device());
  return scatter_reduce(nothing, 0, bags.unsqueeze(1).expand(rows.shape()), rows, options.mode,
                        false);
}

Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right) {
  const Op op("searchsorted", {sorted.detach(), values.detach()});
  const bool rows_match =
      sorted.dim() > 1 && values.dim() == sorted.dim() &&
      std::equal(sorted.shape().begin(), sorted.shape().end() - 1, values.shape().begin());
  if (sorted.dim() != 1 && !rows_match) {
    fail_op(op, "the sorted tensor {} must have one axis, or all but the last of the values {}",
            sorted.shape(), values.shape());
  }
  const Tensor sought = sorted.dim() == 1 ? values.flatten() : values;
  const int64_t size = sorted.size(-1);
  Tensor passed = zeros(sought.shape(), DType::int64, op.device());
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(size)); step > 0; step /= 2) {
    const Tensor further = minimum(passed + step, size);
    const Tensor last = gather(sorted, -1, further - 1);
    passed = where(right ? last > sought : last >= sought, passed, further);
  }
  return passed.reshape(values.shape());
}

}  // namespace lockstep
