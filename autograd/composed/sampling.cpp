#include "lockstep/autograd/ops/sampling.hpp"

#include "autograd/composed/operands.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/autograd/ops/segments.hpp"

namespace lockstep {

Tensor multinomial(const Tensor& weights, int64_t count, bool replacement) {
  require_floats("multinomial", weights, 1, 2, "[classes] or [rows, classes]");
  const Op op("multinomial", {weights.detach()});
  if (count < 1) fail_op(op, "the count of samples is {}, but must be positive", count);
  const Tensor odds = in_fp32(weights);
  const int64_t needed = replacement ? 1 : count;
  const Tensor valid = all(logical_and(odds >= 0, isfinite(odds)));
  const Tensor enough = all((odds > 0).sum(-1) >= needed);
  if (op.device() != Device::meta) {
    if (valid.item<int64_t>() == 0) {
      fail_op(
          op,
          "a weight is negative, infinite or NaN; give probabilities, such as softmax() of logits");
    }
    if (enough.item<int64_t>() == 0) {
      fail_op(op, "a row of {} has fewer than {} positive weights; {}", weights.shape(), needed,
              replacement ? "give it one" : "draw fewer, or with replacement");
    }
  }
  if (!replacement) {
    // Each class waits for an exponential time, and the first to arrive win. The least wait is
    // half a step of rand(), not 0.
    const Tensor uniform = clamp(rand(odds.shape(), DType::float32, op.device()), 0x1p-25, 1);
    const Tensor log_odds = log(odds);
    return topk(log_odds - log(-log1p(-uniform)), count).indices;
  }
  // The classes are sorted so that small weights are not lost beside large sums, and zeros lead.
  const auto [rising, classes] = sort(odds / amax(odds, -1, true));
  const Tensor bounds = cumsum(rising, -1);
  Shape shape = odds.shape();
  shape[-1] = count;
  const Tensor total = bounds.slice(-1, -1);
  const Tensor points = rand(shape, DType::float32, op.device()) * total;
  return gather(classes, -1, searchsorted(bounds, points, true));
}

Tensor randperm(int64_t count, Device device) {
  const Op op("randperm", {});
  if (count < 0) fail_op(op, "the count is {}, but must not be negative", count);
  return argsort(randint(0, INT64_MAX, {count}, DType::int64, device));
}

}  // namespace lockstep
