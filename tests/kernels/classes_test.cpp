// Softmax, cross-entropy, and the kernels that work through indices.
#include <algorithm>
#include <numeric>

#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/autograd/ops/softmax.hpp"
#include "tests/kernels/doubles.hpp"

namespace lockstep::testing::classes_test {

TEST_CASE("softmax and cross-entropy are right for rows of any length") {
  const int64_t columns = GENERATE(1, 3, 16, 47, 2500);
  const int64_t rows = 20000 / (columns + 32) + 2;
  std::mt19937 random(1);
  const Tensor input = coarse_random({rows, columns}, random),
               seed = coarse_random({rows, columns}, random);
  const Doubles x = doubles_of(input), g = doubles_of(seed);
  Doubles p(x.size()), log_p(x.size()), d_p(x.size()), d_log_p(x.size()), losses(rows),
      d_losses(x.size());
  std::vector<int64_t> classes(rows);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t first = row * columns, end = first + columns;
    double sum = 0, product = 0;
    for (int64_t i = first; i < end; ++i) sum += std::exp(x[i]);
    for (int64_t i = first; i < end; ++i) product += g[i] * std::exp(x[i]) / sum;
    const double total = std::accumulate(&g[first], &g[first] + columns, 0.0);
    classes[row] = row % 5 == 1 ? -100 : static_cast<int64_t>(random() % columns);
    for (int64_t i = first; i < end; ++i) {
      p[i] = std::exp(x[i]) / sum;
      log_p[i] = std::log(p[i]);
      d_p[i] = p[i] * (g[i] - product);
      d_log_p[i] = g[i] - p[i] * total;
      if (classes[row] < 0) continue;
      const double wanted =
          0.25 / static_cast<double>(columns) + (i - first == classes[row] ? 0.75 : 0);
      losses[row] -= wanted * log_p[i];
      d_losses[i] = g[first] * (p[i] - wanted);
    }
  }
  check_kernels([](const auto& in) { return softmax(in[0], 1); }, {input}, seed, {p, d_p});
  check_kernels([](const auto& in) { return log_softmax(in[0], 1); }, {input}, seed,
                {log_p, d_log_p});
  const ClassLossOptions options{.reduction = Reduction::none, .label_smoothing = 0.25};
  check_kernels(
      [&](const auto& in) { return cross_entropy(in[0], index_tensor(classes), options); }, {input},
      seed.select(1, 0), {losses, d_losses});
}

TEST_CASE("softmax copes with extreme values, and hides no NaN") {
  for_each_vector_target([] {
    const Tensor masked = tensor({-1e30F, -INFINITY, -1e30F});
    CHECK(softmax(masked, 0).to_vector() == std::vector<float>{0.5, 0, 0.5});
    CHECK(log_softmax(tensor({1000, 0, -INFINITY}), 0).to_vector() ==
          std::vector<float>{0, -1000, -INFINITY});
    CHECK(cross_entropy(masked, index_tensor({0}, Shape{})).item() == Approx(std::log(2)));
    for (const Tensor& bad : {tensor({1, NAN, 2}), tensor({1, INFINITY}), full({2}, -INFINITY)}) {
      CHECK(std::isnan(softmax(bad, 0).to_vector()[0]));
      CHECK(std::isnan(cross_entropy(bad, index_tensor({0}, Shape{})).item()));
    }
  });
}

TEST_CASE("gather and its gradient, scatter_add, are right along each axis") {
  const int axis = GENERATE(0, 1, 2);
  const bool whole_slices = GENERATE(false, true);
  std::mt19937 random(2);
  const Tensor input = coarse_random({6, 11, 301}, random);
  Shape shape = input.shape();
  shape[axis] += 3;
  const Tensor seed = coarse_random(shape, random);
  std::vector<int64_t> index(whole_slices ? shape[axis] : shape.numel());
  for (int64_t& value : index) value = static_cast<int64_t>(random() % input.size(axis));

  const Doubles x = doubles_of(input), g = doubles_of(seed);
  Doubles y(g.size()), dx(x.size());
  for (int64_t i = 0; i < shape.numel(); ++i) {
    int64_t at[] = {i / shape[2] / shape[1], i / shape[2] % shape[1], i % shape[2]};
    at[axis] = index[whole_slices ? at[axis] : i];
    y[i] = x[(at[0] * 11 + at[1]) * 301 + at[2]];
    dx[(at[0] * 11 + at[1]) * 301 + at[2]] += g[i];
  }
  check_kernels(
      [&](const auto& in) {
        return whole_slices ? index_select(in[0], axis, index_tensor(index))
                            : gather(in[0], axis, index_tensor(index, shape));
      },
      {input}, seed, {y, dx});
}

TEST_CASE("sort and topk keep equal values in order") {
  const bool descending = GENERATE(false, true);
  const int64_t count = GENERATE(1, 17, 600);
  std::mt19937 random(3);
  const Tensor input = coarse_random({9, 600}, random);
  std::vector<float> expected;
  for (int64_t row = 0; row < 9; ++row) {
    const std::vector<float> x = input[row].to_vector();
    std::vector<int> order(600);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int a, int b) { return descending ? x[a] > x[b] : x[a] < x[b]; });
    expected.insert(expected.end(), order.begin(), order.begin() + count);
  }
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    CHECK(expected == same_on_any_threads([&] {
            return topk(input.to(dtype), count, 1, descending).indices.to_vector();
          }));
  }
  CHECK(argsort(tensor({NAN, INFINITY, NAN, -1})).to_vector() == std::vector<float>{3, 1, 0, 2});
  const int64_t large = int64_t{1} << 60;
  CHECK(sort(index_tensor({large + 1, large})).values.to_vector<int64_t>() ==
        std::vector{large, large + 1});
}

}  // namespace lockstep::testing::classes_test
