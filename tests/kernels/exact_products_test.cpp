// Products against their definitions, bit for bit.
#include <bit>
#include <cfloat>
#include <cmath>
#include <random>

#include "kernels/matmul/cpu/gemm_pairs-inl.hpp"
#include "kernels/matmul/cpu/gemm_serial.hpp"
#include "kernels/simd/rows.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"

namespace lockstep::kernels::exact_products_test {

float without_subnormals(float x) { return std::fabs(x) < FLT_MIN ? std::copysign(0.0F, x) : x; }

/// Intel's "FP32 FMA with DAZ in, FTZ out and RNE rounding", by the C library's exact fma. A small
/// result is computed scaled up, since it is rounded to 24 bits before it is judged.
float flushing_fma(float a, float b, float sum) {
  a = without_subnormals(a), b = without_subnormals(b), sum = without_subnormals(sum);
  const float result = std::fma(a, b, sum);
  if (std::fabs(result) > FLT_MIN || std::fabs(sum) > 1) return result;
  const float scaled = std::fabs(a) < std::fabs(b) ? std::fma(a * 0x1p20F, b, sum * 0x1p20F)
                                                   : std::fma(a, b * 0x1p20F, sum * 0x1p20F);
  return std::copysign(std::fabs(scaled) < FLT_MIN * 0x1p20F ? 0 : FLT_MIN, result);
}

struct ModelOfVdpbf16ps {
  using Sums = float __attribute__((vector_size(64)));
  using Pairs = uint32_t __attribute__((vector_size(64)));
  using Halves = uint16_t __attribute__((vector_size(32)));

  static Sums add_products(Sums sums, Pairs a, Pairs b) {
    for (int lane = 0; lane < 16; ++lane) {
      for (const int shift : {0, 16}) {  // the high halves first
        sums[lane] = flushing_fma(std::bit_cast<float>(a[lane] << shift & 0xffff0000U),
                                  std::bit_cast<float>(b[lane] << shift & 0xffff0000U), sums[lane]);
      }
    }
    return sums;
  }
};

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
  static constexpr cpu::PairKernels kModel = cpu::PairKernelsOf<ModelOfVdpbf16ps>::kernels();
  struct Forced {
    Forced() { cpu::force_pair_kernels(&kModel); }
    ~Forced() { cpu::force_pair_kernels(nullptr); }
  } forced;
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
