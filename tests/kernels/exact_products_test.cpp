// Products against their definitions, bit for bit.
#include <cfloat>
#include <chrono>
#include <cmath>
#include <random>
#include <thread>

#include "kernels/matmul/cpu/gemm_serial.hpp"
#include "kernels/matmul/cpu/gemm_stealing.hpp"
#include "kernels/simd/rows.hpp"
#include "tests/kernels/vdpbf16ps_model.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"

namespace lockstep::kernels::exact_products_test {

struct Stored {
  Stored(int64_t rows, int64_t columns, DType dtype, bool transposed,
         const std::function<float()>& draw)
      : bytes(rows * columns * element_size(dtype)),
        matrix{bytes.data(), transposed ? 1 : columns, transposed ? rows : 1, dtype} {
    for (int64_t i = 0; i < rows * columns; ++i) {
      const float value = draw();
      from_floats(&value, matrix.from(i / columns, i % columns).data, dtype, 1);
      values.push_back(at(i / columns, i % columns));
    }
  }

  float at(int64_t row, int64_t column) const {
    float value = 0;
    to_floats(matrix.from(row, column).data, matrix.dtype, &value, 1);
    return value;
  }

  std::vector<std::byte> bytes;  // with no slack, so that a sanitizer sees any read beyond
  cpu::Matrix matrix;
  std::vector<float> values;  // in row-major order
};

using Multiply = void (*)(const cpu::Gemm&);

/// Calls `check` with each instruction set, and with the model of VDPBF16PS. Products of few rows
/// have a kernel of their own, which gemm_serial() passes by.
void for_each_way(const std::function<void(Multiply)>& check) {
  testing::for_each_vector_target([&] {
    check(cpu::gemm);
    check(cpu::gemm_serial);
  });
  const WithModelOfVdpbf16ps model;
  INFO("with the model of VDPBF16PS");
  check(cpu::gemm_serial);
}

void check_definition(int64_t m, int64_t n, int64_t k, DType dtype, std::mt19937& random) {
  const auto coin = [&] { return random() % 2 == 1; };
  const int exponent = coin() ? 0 : -64;  // the products then lie around FLT_MIN
  const auto draw = [&](int scale) {
    return [&random, scale] {
      const float value = static_cast<float>(random() % 200001) / 50000 - 2;
      return std::ldexp(value, random() % 50 == 0 ? -130 : scale);
    };
  };
  const DType out_type = coin() ? dtype : DType::float32;
  const Stored a(m, k, dtype, coin(), draw(exponent));
  const Stored b(k, n, dtype, coin(), draw(exponent));
  const Stored bias(1, n, out_type, false, draw(2 * exponent));
  const Stored addend(m, n, out_type, false, draw(2 * exponent));
  const bool adds = coin();
  const bool sums_rows = coin();
  const auto fma = [&](float x, float y, float sum) {
    return dtype == DType::bfloat16 ? flushing_fma(x, y, sum) : std::fma(x, y, sum);
  };
  const Stored expected(m, n, out_type, false, [&, index = int64_t{0}]() mutable {
    const int64_t row = index / n, column = index++ % n;
    float total = 0;
    for (int64_t first = 0; first < k; first += cpu::run_length(k)) {
      float run = 0;
      for (int64_t i = first, end = std::min(k, first + cpu::run_length(k)); i < end; ++i) {
        run = fma(a.values[row * k + i], b.values[i * n + column], run);
      }
      if (first == 0 && adds) run = fma(1, addend.at(row, column), fma(1, bias.at(0, column), run));
      total = first == 0 ? run : fma(1, total, run);
    }
    return total;
  });
  CAPTURE(m, n, k, exponent, adds, a.matrix.row_stride, b.matrix.row_stride);
  std::vector<float> first_row_sums;
  for_each_way([&](Multiply multiply) {
    const Stored out(m, n, out_type, false, [] { return 1; });
    std::vector<float> row_sums(m);
    multiply({.m = m,
              .n = n,
              .k = k,
              .a = a.matrix,
              .b = b.matrix,
              .out = out.matrix,
              .bias = adds ? bias.matrix : cpu::Matrix(),
              .addend = adds ? addend.matrix : cpu::Matrix(),
              .row_sums = sums_rows ? row_sums.data() : nullptr});
    REQUIRE((out.bytes == expected.bytes));
    if (first_row_sums.empty()) first_row_sums = row_sums;
    REQUIRE((row_sums == first_row_sums));
  });
}

TEST_CASE("a product is runs of FMAs in the order of k, which flush in bf16") {
  constexpr int64_t kSizes[] = {1, 2, 5, 6, 7, 16, 17, 32, 33, 50, 64, 67};
  std::mt19937 random(1);
  const auto size = [&] { return kSizes[random() % std::size(kSizes)]; };
  for (int trial = 0; trial < 120; ++trial) {
    const int64_t m = size(), n = size();
    check_definition(m, n, size(), trial % 4 == 0 ? DType::float32 : DType::bfloat16, random);
  }
  for (int trial = 0; trial < 4; ++trial) {
    check_definition(7, 19, 801, DType::bfloat16, random);
    check_definition(3, 1100, 18, DType::bfloat16, random);
    check_definition(99, 16, 48, DType::bfloat16, random);
  }
}

/// Another thread tries to steal rows after `delay`. Returns whether it took over in mid-product.
bool multiply_with_thief(const cpu::Gemm& product, std::chrono::duration<double> delay) {
  cpu::StealableRows rows;
  std::optional<cpu::StealableRows::Stolen> stolen;
  std::thread thief([&] {
    std::this_thread::sleep_for(delay);
    stolen = rows.steal();
    cpu::StealableRows own;
    if (stolen) cpu::gemm_stealable(stolen->product, own, stolen->first_pass);
  });
  cpu::gemm_stealable(product, rows, 0);
  thief.join();
  return stolen && stolen->first_pass > 0;
}

TEST_CASE("a product keeps its bits when another thread takes over some rows") {
  constexpr int64_t m = 150, n = 390, k = 770;
  std::mt19937 random(2);
  const auto fraction = [&] { return static_cast<float>(random() % 1001) / 1000; };
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    const Stored a(m, k, dtype, true, fraction);
    const Stored b(k, n, dtype, false, fraction);
    const Stored start(m, n, dtype, false, fraction);
    const auto result_of = [&](const std::function<void(const cpu::Gemm&)>& multiply) {
      std::pair result{start.bytes, std::vector<float>(m)};
      const cpu::Matrix out = cpu::row_major(result.first.data(), n, dtype);
      multiply({m, n, k, a.matrix, b.matrix, out, 1, {}, out, {}, {}, result.second.data()});
      return result;
    };
    const auto expected = result_of(cpu::gemm_serial);
    const auto begun = std::chrono::steady_clock::now();
    result_of(cpu::gemm_serial);
    const auto duration = std::chrono::steady_clock::now() - begun;
    for (int thefts = 0; thefts < 3;) {
      REQUIRE((expected == result_of([&](const cpu::Gemm& product) {
                 thefts += multiply_with_thief(product, duration * fraction());
               })));
    }
  }
}

float dot(Multiply multiply, DType dtype, const std::vector<float>& left,
          const std::vector<float>& right) {
  const int64_t k = std::ssize(left);
  const Stored a(1, k, dtype, false, [next = left.begin()]() mutable { return *next++; });
  const Stored b(k, 1, dtype, false, [next = right.begin()]() mutable { return *next++; });
  float result = 1;
  multiply({1, 1, k, a.matrix, b.matrix, cpu::row_major(&result, 1)});
  return result;
}

TEST_CASE("products round once, and flush after rounding") {
  for_each_way([](Multiply multiply) {
    // 2^-24 × (1 - 2^-46) + (1 + 2^-23), which a double would round to midway between two floats.
    CHECK(dot(multiply, DType::float32, {1 + 0x1p-23F, 0x1p-24F + 0x1p-47F}, {1, 1 - 0x1p-23F}) ==
          1 + 0x1p-23F);
    CHECK(dot(multiply, DType::bfloat16, {0x1p-63F, 0x1p-80F}, {0x1p-63F, -0x1p-80F}) == FLT_MIN);
    CHECK(dot(multiply, DType::bfloat16, {0x1p-63F, 0x1p-75F}, {0x1p-63F, -0x1p-75F}) == 0);
    CHECK(dot(multiply, DType::bfloat16, {0x1p-130F}, {0x1p100F}) == 0);
    CHECK(std::signbit(dot(multiply, DType::bfloat16, {0x1p-70F}, {-0x1p-70F})));
    CHECK(dot(multiply, DType::float32, {0x1p-70F}, {0x1p-70F}) == 0x1p-140F);
  });
}

}  // namespace lockstep::kernels::exact_products_test
