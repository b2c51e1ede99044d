// The copying, elementwise, reducing and random kernels at sizes that reach their blocks, tails and
// threads, against plain loops in double precision.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/dropout.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "runtime/context.hpp"
#include "runtime/scoped_value.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::strided_test {
namespace {

/// Where element `index` of `shape` lies under `strides`.
int64_t offset_of(int64_t index, const Shape& shape, const Shape& strides) {
  int64_t offset = 0;
  for (int axis = shape.size() - 1; axis >= 0; index /= shape[axis--]) {
    offset += index % shape[axis] * strides[axis];
  }
  return offset;
}

Shape random_shape(std::mt19937& random, int64_t most_elements) {
  constexpr int64_t kSizes[] = {1, 2, 3, 5, 16, 33, 70, 1100};
  Shape shape;
  for (int axes = 1 + random() % 4; axes > 0; --axes) {
    const int64_t size = kSizes[random() % std::size(kSizes)];
    if (shape.numel() * size <= most_elements) shape.push_back(size);
  }
  return shape;
}

TEST_CASE("copies follow any permutation and convert between any types") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    const Shape shape = trial == 0 ? Shape{301, 259} : random_shape(random, 40000);
    Shape order = shape;
    std::iota(order.begin(), order.end(), 0);
    do {
      std::shuffle(order.begin(), order.end(), random);
    } while (trial == 0 && order[0] == 0);
    const auto from_type = trial % 2 == 0 ? DType::float32 : DType(1 + random() % 6);
    const auto to_type = trial % 4 < 2 ? from_type : DType(1 + random() % 6);
    INFO(to_string(shape) << to_string(order) << to_string(from_type) << to_string(to_type));

    const Tensor values = floor(random_tensor(shape, trial, 0, 200));
    const Tensor source = values.to(from_type).permute(order);
    const std::vector<float> stored = values.to_vector();
    std::vector<float> expected(stored.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      expected[i] = stored[offset_of(i, source.shape(), source.strides())];
    }
    const Tensor dense = empty(source.shape(), to_type);
    for (const Tensor& target : {dense, strided_copy(dense)}) {
      CHECK((target.copy_(source).to_vector() == expected));
    }
  }
}

TEST_CASE("conversions keep what the type can hold") {
  const Tensor odd = tensor({-1.9F, 0.25F, NAN, 1e30F});
  CHECK(odd.to(DType::int64).to_vector<int64_t>() == std::vector<int64_t>{-1, 0, 0, INT64_MAX});
  check_close(odd.to(DType::boolean), {1, 1, 1, 1});
  CHECK(full({}, 0x1p40 + 1, DType::int64).item<int64_t>() == (int64_t{1} << 40) + 1);
  check_close(index_tensor({256, 0}).to(DType::boolean), {1, 0});
}

TEST_CASE("a function that reads its operands in blocks sees each in its own layout") {
  std::mt19937 random(2);
  for (int trial = 0; trial < 40; ++trial) {
    const Shape shape = trial == 0 ? Shape{70, 1100} : random_shape(random, 20000);
    Shape smaller = shape;
    for (int64_t& size : smaller) size = random() % 2 == 0 ? 1 : size;
    const Tensor a = random_tensor(shape, trial), b = random_tensor(smaller, trial + 100);
    const Shape strides = b.expand(shape).strides();
    std::vector<float> expected = a.to_vector();
    const std::vector<float> subtracted = b.to_vector();
    for (size_t i = 0; i < expected.size(); ++i) {
      expected[i] -= subtracted[offset_of(i, shape, strides)];
    }
    INFO(to_string(shape) << to_string(smaller));
    CHECK((same_on_any_threads([&] { return (a - b).to_vector(); }) == expected));
    CHECK((strided_copy(a).sub_(strided_copy(b)).to_vector() == expected));
  }
}

TEST_CASE("reductions have the same bits for any strides and threads") {
  std::mt19937 random(3);
  const Shape kLarge[] = {{100003}, {2, 50001}, {3000, 37}, {3, 700, 50}, {301, 1100}};
  for (int trial = 0; trial < 60; ++trial) {
    const Shape shape = trial < 5 ? kLarge[trial] : random_shape(random, 20000);
    Shape axes, kept = shape;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (trial < 5 ? axis != trial % 2 : random() % 2 == 0) continue;
      axes.push_back(axis);
      kept[axis] = 1;
    }
    INFO(to_string(shape) << to_string(axes));
    const Tensor x = random_tensor(shape, trial, -1, 3);
    const Shape strides = empty(kept).expand(shape).strides();
    std::vector<double> sums(kept.numel());
    std::vector<float> largest(kept.numel(), -INFINITY);
    for (int64_t i = 0; const float value : x.to_vector()) {
      const int64_t output = offset_of(i++, shape, strides);
      sums[output] += value;
      largest[output] = std::max(largest[output], value);
    }
    const auto summed = same_on_any_threads([&] { return x.sum(axes).to_vector(); });
    check_close(tensor(summed), std::vector<float>(sums.begin(), sums.end()), {1e-6, 1e-5});
    CHECK((strided_copy(x).sum(axes).to_vector() == summed));
    CHECK((same_on_any_threads([&] { return amax(x, axes).to_vector(); }) == largest));
  }
}

TEST_CASE("long rows are searched and summed across blocks") {
  const Tensor x = ones({2, 3000}).requires_grad_();
  const Tensor sums = cumsum(x, 1);
  check_close(sums, arange(1.0, 3001).expand({2, -1}));
  sums.sum().backward();
  check_close(x.grad(), arange(3000.0, 0, -1).expand({2, -1}));
  check_close(argmin(abs(sums - 2500), 1), {2499, 2499});
  CHECK(full({1 << 22}, 0.1).mean().item() == Approx(0.1).epsilon(1e-6));
  CHECK(ones({512}, DType::bfloat16).sum().item() == 512);
}

struct Function {
  const char* name;
  Tensor (*op)(const Tensor&);
  double (*exact)(double);
  float low, high;
  double atol = 0;
};

TEST_CASE("elementary functions are accurate on every instruction set") {
  const Function functions[] = {
      {"exp", exp, std::exp, -80, 88},
      {"expm1", expm1, std::expm1, -20, 20},
      {"log", log, std::log, 0, 1e4},
      {"log1p", log1p, std::log1p, -0.999F, 1e4},
      {"sin", sin, std::sin, -2e4, 2e4},
      {"cos", cos, std::cos, -2e4, 2e4},
      {"tanh", tanh, std::tanh, -12, 12},
      {"erf", erf, std::erf, -5, 5},
      {"round", round, std::nearbyint, -3e7, 3e7},
      {"floor", floor, std::floor, -1e10, 1e10},
      {"ceil", ceil, std::ceil, -1e10, 1e10},
      {"sigmoid", sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, -80, 80},
      {"gelu", gelu, [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; }, -9, 9, 3e-7},
      {"softplus", [](const Tensor& x) { return softplus(x); },
       [](double x) { return std::log1p(std::exp(x)); }, -80, 200},
  };
  for_each_vector_target([&] {
    for (const Function& function : functions) {
      INFO(function.name);
      const Tensor spread = random_tensor({1003}, 5, function.low, function.high);
      const Tensor x = cat({spread, spread * 0.03, spread * 1e-4, spread * 1e-9});
      std::vector<float> expected = x.to_vector();
      for (float& value : expected) value = static_cast<float>(function.exact(value));
      const Tensor result = function.op(x);
      check_close(result, expected, {6e-7, function.atol});
      CHECK(same_bits(function.op(x.slice(0, 5, 40)), result.slice(0, 5, 40)));
    }
  });
}

TEST_CASE("random values follow the documented keys") {
  RandomState& state = Context::current().random;
  const RandomState start{.key = 9, .ordinal = 4, .first_sample = 70, .samples = 3};
  const ScopedValue restored(state, start);
  const auto from_start = [&](const std::function<Tensor()>& draw) {
    return same_on_any_threads([&] {
      state = start;
      return draw().to_vector();
    });
  };
  const Shape shape{3, 7, 1100};
  std::vector<float> uniforms, kept, of_one_axis;
  for (int64_t i = 0; i < shape.numel(); ++i) {
    const uint64_t row = mix(mix(mix(9, 4), 70 + i / 7700), i / 1100 % 7);
    uniforms.push_back(to_unit_interval(random_word(row, i % 1100)));
    kept.push_back(uniforms.back() < 0.75F ? 0 : 4);
    if (i < 3) of_one_axis.push_back(to_unit_interval(random_word(mix(9, 4), 70 + i)));
  }
  for_each_vector_target([&] {
    CHECK((from_start([&] { return rand(shape); }) == uniforms));
    CHECK((from_start([&] { return dropout(strided_copy(ones(shape)), 0.75); }) == kept));
    CHECK(from_start([] { return rand({3}); }) == of_one_axis);
  });
  from_start([&] { return randn(shape) + randint(0, 9, shape); });
}

TEST_CASE("random values have their distributions") {
  const Shape shape{200, 500};
  const Tensor normal = randn(shape);
  CHECK(normal.mean().item() == Approx(0).margin(0.015));
  CHECK(var(normal).item() == Approx(1).margin(0.02));
  CHECK(pow(normal, 4).mean().item() == Approx(3).margin(0.15));
  CHECK((normal * randn_like(normal)).mean().item() == Approx(0).margin(0.015));
  CHECK(bernoulli(full(shape, 0.3)).mean().item() == Approx(0.3).margin(0.007));
  for (DType dtype : {DType::bfloat16, DType::float16}) CHECK(max(rand(shape, dtype)).item() < 1);

  const Tensor dice = randint(-2, 4, shape);
  for (int face = -2; face < 4; ++face) {
    CHECK((dice == face).mean().item() == Approx(1.0 / 6).margin(0.006));
  }
  CHECK(all(logical_and(dice >= -2, dice < 4)).item() == 1);
  CHECK((randint(INT64_MIN, INT64_MAX, shape) < 0).mean().item() == Approx(0.5).margin(0.007));
}

}  // namespace
}  // namespace lockstep::testing::strided_test
