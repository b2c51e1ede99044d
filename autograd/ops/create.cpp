#include "lockstep/autograd/ops/create.hpp"

#include <cmath>

#include "autograd/tape/arrays.hpp"
#include "kernels/copy/copy.hpp"
#include "kernels/factories/generate.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "runtime/context.hpp"

namespace lockstep {
namespace {

using Distribution = kernels::RandomFloats::Distribution;

RandomDraw next_draw(const Shape& shape) { return Context::current().random.next_draw(shape); }

Tensor random_floats(const char* name, Distribution distribution, const Shape& shape, DType dtype,
                     Device device) {
  const Op op(name, {});
  if (!is_floating(dtype))
    fail_op(op, "{} is no floating-point type; for integers use randint", dtype);
  Tensor out = empty(shape, dtype, device);
  kernels::launch(device, kernels::RandomFloats{distribution, next_draw(shape), acquire(out)});
  return out;
}

/// Whether the type holds this and every whole number nearer to zero.
bool holds(DType dtype, int64_t value) {
  constexpr int64_t kLargest[] = {1, UINT8_MAX, INT32_MAX, INT64_MAX, 1 << 11, 1 << 8, 1 << 24};
  const int64_t largest = kLargest[static_cast<int>(dtype)];
  const int64_t smallest = dtype <= DType::uint8 ? 0 : is_floating(dtype) ? -largest : -largest - 1;
  return smallest <= value && value <= largest;
}

int64_t whole_steps(int64_t start, int64_t end, int64_t step) {
  const __int128_t distance = __int128_t{end} - start;
  return static_cast<int64_t>((distance + step + (step > 0 ? -1 : 1)) / step);
}

}  // namespace

Tensor arange(const Operand& start, const Operand& end, const Operand& step,
              std::optional<DType> dtype, Device device) {
  const Op op("arange", {});
  bool whole = true;
  for (const Operand* operand : {&start, &end, &step}) {
    if (!operand->is_number()) fail_op(op, "it takes numbers, not tensors; use item()");
    whole &= !is_floating(operand->number_type());
  }
  const DType type = dtype.value_or(whole ? DType::int64 : DType::float32);
  if (!whole && !is_floating(type)) fail_op(op, "{} needs integer arguments; convert them", type);
  const double steps = (end.real() - start.real()) / step.real();
  if (!(steps >= 0 && steps < 0x1p62)) {
    fail_op(op, "steps of {} do not lead from {} to {}", step.real(), start.real(), end.real());
  }
  const int64_t count = whole ? whole_steps(start.whole(), end.whole(), step.whole())
                              : static_cast<int64_t>(std::ceil(steps));
  Tensor out = empty({count}, type, device);
  kernels::launch(device, kernels::Sequence{acquire(out), start.real(), step.real(), start.whole(),
                                            step.whole()});
  return out;
}

Tensor arange(const Operand& end, std::optional<DType> dtype, Device device) {
  return arange(0, end, 1, dtype, device);
}

Tensor eye(int64_t size, DType dtype, Device device) {
  Tensor out = zeros({size, size}, dtype, device);
  const Array diagonal{array_of(out).storage, {size}, {size + 1}, 0, dtype};
  kernels::launch(device, kernels::Fill{acquire(diagonal), 1});
  return out;
}

Tensor rand(const Shape& shape, DType dtype, Device device) {
  return random_floats("rand", Distribution::uniform, shape, dtype, device);
}

Tensor randn(const Shape& shape, DType dtype, Device device) {
  return random_floats("randn", Distribution::normal, shape, dtype, device);
}

Tensor randint(int64_t low, int64_t high, const Shape& shape, DType dtype, Device device) {
  const Op op("randint", {});
  if (low >= high) fail_op(op, "no number lies in [{}, {}); high must exceed low", low, high);
  if (!holds(dtype, low) || !holds(dtype, high - 1)) {
    fail_op(op, "{} cannot hold every number in [{}, {}); choose a wider type", dtype, low, high);
  }
  Tensor out = empty(shape, dtype, device);
  const uint64_t count = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  kernels::launch(device, kernels::RandomIntegers{low, count, next_draw(shape), acquire(out)});
  return out;
}

Tensor rand_like(const Tensor& model) { return rand(model.shape(), model.dtype(), model.device()); }
Tensor randn_like(const Tensor& model) {
  return randn(model.shape(), model.dtype(), model.device());
}

Tensor randint_like(const Tensor& model, int64_t low, int64_t high) {
  return randint(low, high, model.shape(), model.dtype(), model.device());
}

Tensor bernoulli(const Tensor& probabilities) {
  const Op op("bernoulli", {probabilities});
  const Tensor uniform = rand(probabilities.shape(), DType::float32, op.device());
  return (uniform < probabilities).to(probabilities.dtype());
}

}  // namespace lockstep
