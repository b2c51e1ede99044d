#include "kernels/matmul/matmul.hpp"

#include <Eigen/Core>
#include <cmath>
#include <random>

#include "kernels/matmul/cpu/gemm.hpp"
#include "kernels/simd/rows.hpp"
#include "runtime/memory/array.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"

namespace lockstep::kernels::matmul_test {
namespace {

using Eigen::MatrixXd;

/// A random matrix in rows with gaps between them, which a kernel must leave alone.
class Operand {
 public:
  Operand(int64_t rows, int64_t columns, DType dtype, bool transposed, std::mt19937& random) {
    const int64_t gap = random() % 2 * 3;
    const int64_t stride = (transposed ? rows : columns) + gap;
    size_ = (transposed ? columns : rows) * stride + 1;
    view = acquire(Array::empty({size_}, dtype, Device::cpu));
    view.shape = {rows, columns};
    view.strides = transposed ? Shape{1, stride} : Shape{stride, 1};
    first_.resize(size_);
    for (float& value : first_) value = static_cast<float>(random() % 20001) / 10000 - 1;
    reset();
    first_ = memory();
  }

  void reset() const { from_floats(first_.data(), view.address, view.dtype, size_); }

  std::vector<float> memory() const {
    std::vector<float> values(size_);
    to_floats(view.address, view.dtype, values.data(), size_);
    return values;
  }

  MatrixXd matrix() const {
    MatrixXd result(view.shape[0], view.shape[1]);
    double* to = result.data();
    for_each_offset([&](int64_t offset) { *to++ = first_[offset]; });
    return result;
  }

  View vector() const {
    View row = view;
    row.shape = {view.shape[1]};
    row.strides = {1};
    return row;
  }

  void require_holds(const MatrixXd& expected, double sum_error) const {
    const double rounding = view.dtype == DType::bfloat16  ? 0x1p-8
                            : view.dtype == DType::float16 ? 0x1p-11
                                                           : 1e-6;
    std::vector<float> actual = memory();
    const double* wanted = expected.data();
    int64_t wrong = 0;
    for_each_offset([&](int64_t offset) {
      wrong += !(std::abs(actual[offset] - *wanted) <= sum_error + rounding * std::abs(*wanted));
      actual[offset] = first_[offset];
      ++wanted;
    });
    REQUIRE(wrong == 0);
    REQUIRE((actual == first_));
  }

  View view;

 private:
  template <class Visit>
  void for_each_offset(const Visit& visit) const {
    const int64_t rows = view.shape[0];
    const int64_t row_stride = view.strides[0];
    for (int64_t j = 0; j < view.shape[1]; ++j) {
      const int64_t top = j * view.strides[1];
      for (int64_t i = 0; i < rows; ++i) visit(top + i * row_stride);
    }
  }

  int64_t size_;
  std::vector<float> first_;
};

double gelu(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

/// One product of these sizes, with the types, layouts and extras drawn at random.
void check_product(int64_t m, int64_t n, int64_t k, std::mt19937& random) {
  constexpr DType kTypes[] = {DType::float32, DType::float32, DType::bfloat16, DType::float16};
  const auto coin = [&] { return random() % 2 == 1; };
  const DType in_type = kTypes[random() % 4];
  const DType out_type = coin() ? in_type : DType::float32;
  const Operand a(m, k, in_type, coin(), random);
  const Operand b(k, n, in_type, coin(), random);
  const Operand out(m, n, out_type, false, random);
  const Operand other(m, n, out_type, false, random);
  const Operand aux(m, n, out_type, false, random);
  const Operand bias(1, n, out_type, false, random);
  const Operand row_sums(1, m, DType::float32, false, random);

  Matmul kernel{.a = a.view, .b = b.view, .out = out.view};
  MatrixXd sums = a.matrix() * b.matrix();
  if (coin()) {
    kernel.bias = bias.vector();
    sums.rowwise() += bias.matrix().row(0);
  }
  if (coin()) {
    const Operand& addend = coin() ? out : other;
    kernel.addend = addend.view;
    sums += addend.matrix();
  }
  if (coin()) kernel.row_sums = row_sums.vector();
  kernel.epilogue = static_cast<Epilogue>(random() % 3);
  const bool writes_aux = kernel.epilogue == Epilogue::gelu && coin();
  if (writes_aux || kernel.epilogue == Epilogue::gelu_grad) kernel.aux = aux.view;
  const MatrixXd inputs = aux.matrix();
  MatrixXd expected = sums;
  for (int64_t i = 0; kernel.epilogue != Epilogue::none && i < m * n; ++i) {
    const double x = inputs.data()[i];
    double& value = expected.data()[i];
    value = kernel.epilogue == Epilogue::gelu ? gelu(value)
                                              : value * (gelu(x + 1e-6) - gelu(x - 1e-6)) / 2e-6;
  }
  const MatrixXd expected_row_sums = a.matrix().rowwise().sum();

  CAPTURE(m, n, k, to_string(in_type), to_string(out_type), kernel.epilogue);
  const double sum_error = 2e-6 + 1e-7 * static_cast<double>(k);
  testing::for_each_vector_target([&] {
    testing::same_on_any_threads([&] {
      out.reset();
      row_sums.reset();
      aux.reset();
      launch(Device::cpu, kernel);
      std::vector<float> results = row_sums.memory();
      const std::vector<float> values = out.memory();
      results.insert(results.end(), values.begin(), values.end());
      return results;
    });
    out.require_holds(expected, sum_error);
    aux.require_holds(writes_aux ? sums : inputs, writes_aux ? sum_error : 0);
    if (kernel.row_sums) row_sums.require_holds(expected_row_sums, sum_error);
  });
}

TEST_CASE("small products match double precision at every edge of a tile") {
  constexpr int64_t kSizes[] = {0, 1, 2, 3, 5, 6, 7, 8, 13, 16, 17, 32, 49, 64, 67};
  std::mt19937 random(1);
  const auto size = [&] { return kSizes[random() % std::size(kSizes)]; };
  for (int trial = 0; trial < 150; ++trial) {
    const int64_t m = size();
    const int64_t n = size();
    check_product(m, n, size(), random);
  }
}

TEST_CASE("products that span several blocks and threads match double precision") {
  std::mt19937 random(2);
  for (int trial = 0; trial < 5; ++trial) {
    check_product(55, 21, 801, random);
    check_product(37, 35, 700, random);
    check_product(29, 33, 1000, random);
    check_product(3, 401, 390, random);
    check_product(7, 1100, 50, random);
    check_product(790, 19, 37, random);
    check_product(101, 50, 416, random);  // whole strips, packed by tile and unrolled
  }
}

TEST_CASE("an element's bits do not depend on the rows and columns around it") {
  std::mt19937 random(3);
  const Operand a(50, 500, DType::float32, false, random);
  const Operand b(500, 80, DType::float32, false, random);
  const cpu::Matrix left = cpu::matrix_of(a.view);
  const cpu::Matrix right = cpu::matrix_of(b.view);
  std::vector<float> whole(50 * 80);
  cpu::gemm({50, 80, 500, left, right, cpu::row_major(whole.data(), 80), 0.25F});
  float alone = 0;
  cpu::gemm({1, 1, 500, left.from(49, 0), right.from(0, 77), cpu::row_major(&alone, 1)});
  CHECK(whole[49 * 80 + 77] == alone * 0.25F);
}

TEST_CASE("a layer's product on few rows has the bits that those rows have among many") {
  constexpr int64_t kMany = 50;
  constexpr int64_t kColumns = 325;
  std::mt19937 random(4);
  for (const int64_t rows : {1, 2, 3, 4, 7, 11, 16, 40}) {
    for (const DType dtype : {DType::float32, DType::bfloat16}) {
      const int64_t k = rows % 2 == 0 ? 776 : 8;
      const auto dense = [&](int64_t count, float size) {
        std::vector<float> values(count);
        for (float& value : values) value = size * (static_cast<float>(random() % 2001) - 1000);
        std::vector<float> stored(count);
        from_floats(values.data(), stored.data(), dtype, count);
        return stored;
      };
      const float size = rows == 7 ? 1e-22F : 1e-3F;  // many sums are then subnormal
      const auto a = dense(kMany * k, size);
      const auto b = dense(kColumns * k, size);
      const auto extra = dense(kMany * kColumns, 1e-3F);
      const auto multiply = [&](int64_t m) {
        std::vector<float> out(m * kColumns);
        const cpu::Matrix more = cpu::row_major(extra.data(), kColumns, dtype);
        cpu::gemm({.m = m,
                   .n = kColumns,
                   .k = k,
                   .a = cpu::row_major(a.data(), k, dtype),
                   .b = cpu::row_major(b.data(), k, dtype).t(),
                   .out = cpu::row_major(out.data(), kColumns),
                   .bias = rows % 2 == 0 ? more : cpu::Matrix(),
                   .addend = rows % 4 == 0 ? more : cpu::Matrix(),
                   .epilogue = rows == 2 ? Epilogue::gelu : Epilogue::none});
        out.resize(rows * kColumns);
        return out;
      };
      CAPTURE(rows, to_string(dtype));
      CHECK((testing::same_on_any_threads([&] { return multiply(rows); }) == multiply(kMany)));
    }
  }
}

}  // namespace
}  // namespace lockstep::kernels::matmul_test
