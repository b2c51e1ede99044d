// Sizes are chosen to cross the kernels' packs, teams, tiles and pieces.
#include <cmath>

#include "autograd/tape/arrays.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/factories/generate.hpp"
#include "kernels/update/updates.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "tests/cuda/against_cpu.hpp"

namespace lockstep::testing::general_kernels_test {
namespace {

using namespace kernels;

constexpr DType kAllTypes[] = {DType::boolean, DType::uint8,    DType::int32,  DType::int64,
                               DType::float16, DType::bfloat16, DType::float32};

Tensor special_values() {
  return tensor(std::vector<float>{0, -0.0F, 1, -1, 0.5F, 2.5F, -1.5F, 1e-3F, 30, -30, 1e30F,
                                   INFINITY, -INFINITY, NAN});
}

TEST_CASE("copies convert between all types, from any strides") {
  check_against_cpu(
      [] {
        Tensors results;
        const Tensor values =
            cat({special_values(), random_tensor({136}, 1, -300, 300)}, 0).view({3, 50});
        for (const DType from : kAllTypes) {
          const Tensor source = values.to(from);
          for (const DType to : kAllTypes) results.push_back(empty({3, 50}, to).copy_(source));
          results.push_back(strided_copy(source).clone());
          results.push_back(flip(source, {1}));
          results.push_back(full({5000}, 3, from));
        }
        results.push_back(full({3}, INT64_C(1) << 40, DType::int64).to(DType::int32));
        return results;
      },
      kExactly);
}

TEST_CASE("transposing copies cross tiles") {
  const DType dtype = each_float_type();
  check_against_cpu(
      [&] {
        const Tensor x = random_tensor({37, 3, 70}, 1);
        return Tensors{empty({70, 3, 37}, dtype).copy_(x.transpose(0, 2)),
                       empty({70, 37, 3}, dtype).permute({1, 2, 0}).copy_(x),
                       empty({3, 70, 37}, dtype).permute({2, 0, 1}).copy_(x),
                       x.to(dtype).transpose(0, 1).contiguous()};
      },
      kExactly);
}

Tensor evaluate(Formula formula, const Tensor& a, const Tensor& b, const Tensor& c) {
  Tensor out = empty(a.shape(), a.dtype());
  launch(out.device(), Elementwise{formula, !is_floating(a.dtype()), 3, {{a}, {b}, {c}}, out});
  return out;
}

TEST_CASE("every formula agrees, at special values too") {
  const DType dtype = GENERATE(DType::float32, DType::bfloat16, DType::float16, DType::int64);
  for (int number = 0; number <= static_cast<int>(Formula::sigmoid_backward); ++number) {
    const auto formula = static_cast<Formula>(number);
    if (dtype == DType::int64 && needs_floats(formula)) continue;
    INFO("formula " << number << " in " << to_string(dtype));
    check_against_cpu(
        [&] {
          const Tensor a = cat({special_values(), random_tensor({61}, 1, -4, 4)}, 0).to(dtype);
          const Tensor b = random_tensor({75}, 2, -3, 3).to(dtype);
          return Tensors{evaluate(formula, a, b, random_tensor({75}, 3, 1, 3).to(dtype))};
        },
        dtype == DType::float32 ? Tolerance{1e-5, 2e-6} : tolerance_of(dtype));
  }
}

TEST_CASE("operands may be broadcast, strided, misaligned and of mixed types") {
  const DType dtype = each_float_type();
  const int64_t width = GENERATE(3, 40, 43);
  check_against_cpu(
      [&] {
        const Tensor x = random_tensor({5, 21, width}, 1).to(dtype);
        const Tensor row = random_tensor({width}, 2).to(dtype);
        return Tensors{x + row, misaligned(x) * random_tensor({5, 1, 1}, 3), strided_copy(x) - 0.25,
                       where(x > row, x, random_tensor({21, 1}, 4)), x.clone().add_(x)};
      },
      kExactly);
}

TEST_CASE("random words and dropout masks are the CPU's") {
  const DType dtype = each_float_type();
  const Shape shape = GENERATE(Shape{}, Shape{5}, Shape{9001}, Shape{3, 0}, Shape{7, 5, 2, 131});
  const RandomDraw draw{0x1234567890abcdefU, GENERATE(0, 77)};
  const auto floats = [&](RandomFloats::Distribution distribution) {
    Tensor out = empty(shape, dtype);
    launch(out.device(), RandomFloats{distribution, draw, out});
    return out;
  };
  check_against_cpu(
      [&] {
        const Tensor integers = empty(shape, DType::int64);
        launch(integers.device(), RandomIntegers{-5, UINT64_C(1) << 50 | 3, draw, integers});
        const Tensor dropped = empty(shape, dtype);
        launch(dropped.device(),
               DropElements{0.3F, 1.4F, draw, strided_copy(random_tensor(shape, 1).to(dtype)),
                            dropped});
        return Tensors{floats(RandomFloats::Distribution::uniform), integers, dropped};
      },
      kExactly);
  check_against_cpu([&] { return Tensors{floats(RandomFloats::Distribution::normal)}; },
                    tolerance_of(dtype));
}

TEST_CASE("sequences") {
  check_against_cpu(
      [] {
        return Tensors{arange(-7, 2000, 3), arange(0.5, 90.0, 0.1), eye(19)};
      },
      kExactly);
}

TEST_CASE("reductions along rows and columns, whole and in pieces") {
  const DType dtype = GENERATE(DType::float32, DType::bfloat16, DType::float16, DType::int32);
  const auto& [shape, axes] = GENERATE(table<Shape, Shape>({{{9, 300}, {1}},
                                                            {{3, 2500}, {1}},
                                                            {{2, 33001}, {1}},
                                                            {{700, 75}, {0}},
                                                            {{3, 530, 17}, {1}},
                                                            {{2100, 3}, {1}},
                                                            {{6, 5, 7, 3}, {0, 2}}}));
  INFO(to_string(shape) << " of " << to_string(dtype));
  const auto input = [&, shape = shape] {
    return (random_tensor(shape, 1) * (is_floating(dtype) ? 1 : 1000)).to(dtype);
  };
  const Axes along(axes);
  check_against_cpu([&] { return Tensors{amax(input(), along), amin(input(), along)}; }, kExactly);
  check_against_cpu(
      [&] {
        return Tensors{sum(input(), along), mean(input().to(DType::float32), along)};
      },
      dtype == DType::float32 || dtype == DType::int32 ? Tolerance{2e-5, 2e-4}
                                                       : tolerance_of(dtype));
  on_device(Device::cuda, [&] {
    const Tensor x = input();
    CHECK(same_bits(sum(x, along), sum(strided_copy(x), along)));
    CHECK(same_bits(sum(x, along), sum(misaligned(x), along)));
  });
}

TEST_CASE("extremes are the first of their kind, and NaN beats all") {
  const DType dtype = GENERATE(DType::float32, DType::bfloat16, DType::int64);
  const int64_t length = GENERATE(5, 1500);
  check_against_cpu(
      [&] {
        Tensor x = random_indices({11, length}, 1, 40).to(dtype);
        if (is_floating(dtype)) {
          x.select(0, 1).narrow(0, length / 2, 2).fill_(NAN);
          x.select(0, 2).fill_(-INFINITY);
        }
        return Tensors{max(x, 1).values, max(x, 1).indices, min(x, 1).indices,
                       argmin(x, 0),     amax(x, 1),        amin(x, 0)};
      },
      kExactly);
}

TEST_CASE("running sums, forwards and backwards") {
  const DType dtype = each_float_type();
  check_against_cpu(
      [&] {
        const Tensor x = leaf({10, 601}, 1, dtype);
        Tensors results = with_gradients(cumsum(x, 1), {x});
        results.push_back(cumsum(random_indices({300, 3}, 2, INT64_MAX), 0));
        return results;
      },
      tolerance_of(dtype));
}

TEST_CASE("sorting is stable within a tile and across merges") {
  const DType dtype = GENERATE(DType::float32, DType::int64);
  const int64_t length = GENERATE(1, 70, 1025, 4500);
  check_against_cpu(
      [&] {
        Tensor x = (random_indices({2, length}, 1, 200) - 100).to(dtype);
        if (length > 20) x.narrow(1, 3, 14).copy_(special_values());
        return Tensors{argsort(x, 1), topk(x, (length + 2) / 3, 1).indices};
      },
      kExactly);
}

TEST_CASE("long rows take turns at the sort's workspace") {
  const auto top = [] {
    return topk(arange(514 * 1025.0).view({514, 1025}) * random_tensor({1025}, 1), 3).indices;
  };
  const Tensor expected = top();
  on_device(Device::cuda, [&] { check_close(top(), expected, kExactly); });
}

TEST_CASE("scatters apply repeated indices in order, on short lines and on sorted long ones") {
  const DType dtype = GENERATE(DType::float32, DType::float16, DType::int64, DType::uint8);
  const int64_t length = GENERATE(9, 150);
  check_against_cpu(
      [&] {
        const Tensor table = random_tensor({3, 12, 5}, 1, 0, 50).to(dtype);
        const Tensor source = random_tensor({3, length, 5}, 2, 0, 50).to(dtype);
        const Tensor index = random_indices(source.shape(), 3, 12);
        return Tensors{gather(strided_copy(table), 1, index), scatter(table, 1, index, source),
                       scatter_add(table, 1, strided_copy(index), source),
                       index_add(table, 1, random_indices({length}, 4, 12), source)};
      },
      kExactly);
}

TEST_CASE("an index out of range is reported, and touches no memory") {
  const int64_t length = GENERATE(4, 100);
  on_cuda([&] {
    const Tensor index = full({length}, 1 << 30, DType::int64);
    CHECK_THROWS_WITH(
        gather(zeros({7}), 0, index).to_vector<float>(),
        Catch::Contains(
            "gather: the index 1073741824 is out of range for axis 0, whose size is 7"));
    CHECK_THROWS_WITH(scatter_add(zeros({7}), 0, -index, zeros({length})).to_vector<float>(),
                      Catch::Contains("the index -1073741824"));
  });
}

TEST_CASE("optimizer updates have the CPU's bits, at any alignment") {
  const int64_t first = GENERATE(0, 1);
  check_against_cpu(
      [&] {
        Tensors t;
        for (int i = 0; i < 9; ++i)
          t.push_back(random_tensor({3003}, i, i == 3 ? 0 : -1).narrow(0, first, 3002));
        const GradientFormula gradient{{0.3F, 1.7F, 0.9F}, 0.01F};
        const SgdFormula sgd{gradient, 0.1F, 0.9F, 0.8F, 1, 0.9F};
        const Device device = default_device();
        launch(device, AdamUpdate{t[0],
                                  t[1],
                                  t[2],
                                  t[3],
                                  {gradient, 0.1F, 0.95F, 0.05F, 0.01F, 1.3F, 1e-8F, 0.999F}});
        launch(device, SgdUpdate{t[0], t[4], t[5], sgd});
        launch(device, SgdUpdate{t[0], t[6], {}, sgd});
        const RmsPropFormula rmsprop{gradient, 0.1F, 0.9F, 0.1F, 1e-2F, 0.5F};
        launch(device, RmsPropUpdate{t[0], t[7], t[3], {}, rmsprop});
        launch(device, RmsPropUpdate{t[0], t[7], t[3], {t[5]}, rmsprop});
        launch(device, RmsPropUpdate{t[0], t[7], t[3], {t[5], t[2]}, rmsprop});
        launch(device, AdagradUpdate{t[0], t[7], t[3], {gradient, 0.1F, 1e-8F, 0.2F}});
        launch(device, LionUpdate{t[0], t[7], t[2], {gradient, 0.1F, 0.1F, 0.01F, 0.999F}});
        launch(device, AverageUpdate{t[7], t[8], {0.3F}});
        return t;
      },
      kExactly);
}

}  // namespace
}  // namespace lockstep::testing::general_kernels_test
