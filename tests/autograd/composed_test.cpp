// The ops of autograd/composed/ against PyTorch and against finite differences.
#include <cmath>

#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/advanced_indexing.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/attention.hpp"
#include "lockstep/autograd/ops/bitwise.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/convolution.hpp"
#include "lockstep/autograd/ops/convolution_nd.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/distance.hpp"
#include "lockstep/autograd/ops/division.hpp"
#include "lockstep/autograd/ops/einsum.hpp"
#include "lockstep/autograd/ops/group_norm.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/padding.hpp"
#include "lockstep/autograd/ops/pointwise.hpp"
#include "lockstep/autograd/ops/pooling.hpp"
#include "lockstep/autograd/ops/pooling_nd.hpp"
#include "lockstep/autograd/ops/prod.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/autograd/ops/resampling.hpp"
#include "lockstep/autograd/ops/sampling.hpp"
#include "lockstep/autograd/ops/segments.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "lockstep/autograd/ops/slices.hpp"
#include "lockstep/autograd/ops/trigonometry.hpp"
#include "lockstep/runtime/memory.hpp"
#include "lockstep/runtime/random.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/fixtures.hpp"

namespace lockstep::testing::composed_test {
namespace {

using namespace indexing;
using In = const Tensor&;

FixtureOp unary(const char* name, Tensor (*function)(In)) {
  return {name, [=](Call x) { return function(x[0]); }};
}

FixtureOp binary(const char* name, Tensor (*function)(const Operand&, const Operand&)) {
  return {name, [=](Call x) { return function(x[0], x[1]); }};
}

const char* const kEquations[] = {
    "bij,bjk->bik", "ji, Ai",        "ii",        "iji->ij", "...i,...i->...",
    "a...b->b",     "bn,anm,bm->ba", "ij,jk->ki", "i,j,->",  "ij,jk"};

Tensor rows() { return index_tensor({2, -3, 0, 2}, {2, 2}); }
Tensor columns() { return index_tensor({1, -1}); }

std::vector<Subscript> subscripts(int number) {
  const Tensor mask = index_tensor({1, 0, 1, 0, 0, 1}, {2, 3}) == 1;
  const std::vector<Subscript> all[] = {{1, Slice(1), None, Slice(None, None, 2)},
                                        {Slice(), rows(), columns()},
                                        {columns(), Slice(None, 2), rows()},
                                        {Ellipsis, rows()},
                                        {0, Slice(), columns()},
                                        {mask},
                                        {mask, index_tensor({3})},
                                        {ones({}, DType::boolean), -1},
                                        {zeros_like(mask)}};
  return all[number];
}

InterpolateOptions resizing(Call x) {
  return {.mode = static_cast<Interpolation>(x.integer(0)),
          .align_corners = x.flag(1),
          .antialias = x.flag(2)};
}

TEST_CASE("composed ops agree with PyTorch") {
  const Conv1dOpOptions line{2, 1, 2, 2};
  const Conv3dOpOptions volume{{2, 1, 2}, {1, 0, 1}, {2, 1, 1}, 2};
  const UnfoldOptions windows{{1, 2}, {0, 1}, {1, 2}};
  // clang-format off
  check_fixtures("composed", {
      unary("tan", tan), unary("asin", asin), unary("acos", acos), unary("atan", atan),
      unary("sinh", sinh), unary("cosh", cosh), unary("asinh", asinh), unary("acosh", acosh),
      unary("atanh", atanh), unary("log2", log2), unary("log10", log10), unary("trunc", trunc),
      unary("isinf", isinf), unary("hardtanh", [](In x) { return hardtanh(x); }),
      {"clamp", [](Call x) { return clamp(x[0], x[1], x[2]); }},
      binary("atan2", atan2), binary("floor_divide", floor_divide), binary("fmod", fmod),
      binary("trunc_divide", trunc_divide), binary("remainder", remainder),
      binary("bitwise_and", bitwise_and), binary("bitwise_or", bitwise_or),
      binary("bitwise_xor", bitwise_xor), unary("bitwise_not", bitwise_not),

      unary("prod", [](In x) { return prod(x, 1); }),
      unary("prod_of_all", [](In x) { return prod(x); }),
      unary("cumprod", [](In x) { return cumprod(x, 1); }),
      {"einsum", [](Call x) { return einsum(kEquations[x.integer(0)], x.inputs); }},
      {"addmm", [](Call x) { return addmm(x[0], x[1], x[2], 0.5, 2); }},
      {"cdist", [](Call x) { return cdist(x[0], x[1], 3); }},
      unary("pdist", [](In x) { return pdist(x); }),
      {"cosine_similarity", [](Call x) { return cosine_similarity(x[0], x[1]); }},

      {"index", [](Call x) { return index(x[0], subscripts(x.integer(0))); }},
      {"index_put", [](Call x) {
        const Tensor result = x[0].clone();
        index_put_(result, subscripts(x.integer(0)), x[1]);
        return result;
      }},
      {"index_accumulate", [](Call x) { return index_put(x[0], {rows(), columns()}, x[1], true); }},
      {"masked_scatter", [](Call x) { return masked_scatter(x[0], x[1], x[2]); }},
      {"diagonal", [](Call x) { return diagonal(x[0], x.integer(0), 2, 0); }},
      {"roll", [](Call x) { return roll(x[0], x.integer(0), 1); }},
      {"select_scatter", [](Call x) { return select_scatter(x[0], x[1], 1, -1); }},
      {"slice_scatter", [](Call x) { return slice_scatter(x[0], x[1], 1, 0, 3, 2); }},
      {"scatter_reduce", [](Call x) {
        const auto reduction = static_cast<ScatterReduction>(x.integer(0));
        return scatter_reduce(x[0], 1, x[1], x[2], reduction, x.flag(1));
      }},
      {"embedding_bag", [](Call x) { return embedding_bag(x[0], x[1]); }},
      {"embedding_bag_of_offsets", [](Call x) {
        return embedding_bag(x[0], x[1], {x[2], ScatterReduction::sum, x[3]});
      }},
      {"searchsorted", [](Call x) { return searchsorted(x[0], x[1], x.flag(0)); }},
      {"pad", [](Call x) {
        return pad(x[0], {x.args.begin() + 1, x.args.end()}, static_cast<PaddingMode>(x.integer(0)));
      }},

      {"resize", [](Call x) {
        InterpolateOptions options = resizing(x);
        options.size = x.list(3);
        return interpolate(x[0], options);
      }},
      {"rescale", [](Call x) {
        InterpolateOptions options = resizing(x);
        options.scale_factor = {x.real(3), x.real(4)};
        return interpolate(x[0], options);
      }},
      {"grid_sample", [](Call x) {
        return grid_sample(x[0], x[1], {static_cast<Interpolation>(x.integer(0)),
                                        static_cast<GridPadding>(x.integer(1)), x.flag(2)});
      }, {1e-5, 1e-5}},
      {"affine_grid", [](Call x) { return affine_grid(x[0], x.list(1), x.flag(0)); }},

      {"conv1d", [&](Call x) { return conv1d(x[0], x[1], x[2], line); }},
      {"conv_transpose1d", [&](Call x) { return conv_transpose1d(x[0], x[1], x[2], line, 1); }},
      {"conv3d", [&](Call x) { return conv3d(x[0], x[1], x[2], volume); }},
      {"conv_transpose3d", [&](Call x) {
        return conv_transpose3d(x[0], x[1], x[2], volume, {1, 0, 0});
      }},
      {"unfold", [&](Call x) { return unfold(x[0], 2, windows); }},
      {"fold", [&](Call x) { return fold(x[0], 3, 2, windows); }},
      unary("max_pool1d", [](In x) { return max_pool1d(x, 3, {2, 1, true}); }),
      unary("avg_pool1d", [](In x) { return avg_pool1d(x, 3, {2, 1, true, false}); }),
      unary("max_pool3d", [](In x) { return max_pool3d(x, {3, 2, 2}, {2, 1, true}); }),
      unary("avg_pool3d", [](In x) { return avg_pool3d(x, {3, 2, 2}, {2, 1, true, false}); }),
      unary("adaptive_avg_pool1d", [](In x) { return adaptive_avg_pool1d(x, 3); }),
      unary("adaptive_avg_pool3d", [](In x) { return adaptive_avg_pool3d(x, {2, 1, 2}); }),
      unary("max_pool2d_indices", [](In x) { return max_pool2d_with_indices(x, 2, {1, 1}).indices; }),
      unary("max_pool3d_indices", [](In x) { return max_pool3d_with_indices(x, 2, {2, 1}).indices; }),
      {"group_norm", [](Call x) { return group_norm(x[0], 2, x[1], x[2]); }},
      {"instance_norm", [](Call x) { return instance_norm(x[0], x[1]); }},
      {"padded_attention", [](Call x) {
        return scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = x[3], .enable_gqa = true});
      }},
  });
  // clang-format on
}

TEST_CASE("as in PyTorch, whole logarithms are exact and an integer divisor of zero is refused") {
  CHECK(equal(log2(tensor({0x1p-140F, 0.5, 8, 8192, 0x1p127F})), tensor({-140, -1, 3, 13, 127})));
  CHECK(equal(log10(tensor({1, 1000, 1e10})), tensor({0, 3, 10})));
  CHECK(equal(floor_divide(index_tensor({INT64_MIN}), -1), index_tensor({INT64_MIN})));
  CHECK_THROWS_WITH(remainder(arange(3), arange(3)).to_vector(), mentions("remainder: an integer"));
}

TEST_CASE("a padding mask gives what PyTorch's additive mask does, over many tiles") {
  const DType dtype = GENERATE(DType::float32, DType::bfloat16);
  const Tensor qkv = random_tensor({2, 140, 3 * 8}, 1).to(dtype).requires_grad_();
  const Tensor odds = tensor({-0.8, 0.7}, {2, 1, 1, 1});
  const Tensor seen = random_tensor({2, 1, 1, 140}, 2) < odds;
  const Tensor seed = random_tensor({2, 140, 8}, 3).to(dtype);
  const Tensor tiled = packed_attention(qkv, 1, {.attn_mask = seen});
  const Tensor plain = packed_attention(qkv, 1, {.attn_mask = where(seen, 0.0, -INFINITY)});
  const Tolerance tolerance =
      dtype == DType::float32 ? Tolerance{1e-5, 1e-5} : Tolerance{0.02, 0.01};
  check_close(tiled, plain, tolerance);
  check_close(grad(tiled, qkv, {{seed}}), grad(plain, qkv, {{seed}}), tolerance);
}

TEST_CASE("a padding mask keeps no scores") {
  const Tensor qkv = random_tensor({1, 1024, 3 * 8}, 1).requires_grad_();
  const Tensor seen = (arange(1024) < 700).view({1, 1, 1, -1});
  const int64_t before = memory_stats().now.total;
  const Tensor output = packed_attention(qkv, 1, {.attn_mask = seen});
  CHECK(memory_stats().now.total - before < 1024 * 1024 / 2);
}

TEST_CASE("without Winograd's method, a convolution of small integers is exact") {
  const Tensor x = round(random_tensor({2, 16, 12, 12}, 1) * 8).requires_grad_();
  const Tensor weight = round(random_tensor({16, 16, 3, 3}, 2) * 8).requires_grad_();
  const Tensor seed = round(random_tensor(x.shape(), 3) * 8);
  for (const bool winograd : {false, true}) {
    const Tensor output = conv2d(x, weight, {}, {.padding = 1, .winograd = winograd});
    Tensors results = grad(output, Tensors{x, weight}, {{seed}});
    results.push_back(output);
    for (const Tensor& result : results) CHECK(equal(result, round(result)) == !winograd);
  }
}

TEST_CASE("multinomial draws in proportion to the weights") {
  manual_seed(5);
  constexpr int64_t kDraws = 20000;
  const Tensor weights = tensor({0, 6, 1, 0, 3, 0}) * 1e30;
  const auto shares = [](In draws) { return one_hot(draws, 6).mean(0); };
  constexpr Tolerance kFourSigmas{0, 0.014};
  const Tensor repeated = multinomial(weights, kDraws, true);
  check_close(shares(repeated), {0, 0.6, 0.1, 0, 0.3, 0}, kFourSigmas);
  const Tensor distinct = multinomial(weights.expand({kDraws, 6}), 3);
  check_close(shares(distinct.select(1, 0)), {0, 0.6, 0.1, 0, 0.3, 0}, kFourSigmas);
  // The second is class j with the odds of: the sum over i != j of p(i) p(j) / (1 - p(i)).
  check_close(shares(distinct.select(1, 1)), {0, 0.3238, 0.1929, 0, 0.4833, 0}, kFourSigmas);
  CHECK(equal(sort(distinct).values, index_tensor({1, 2, 4}).expand({kDraws, 3})));
  CHECK(amin(index(weights, {repeated})).item() > 0);

  const Tensor order = randperm(50);
  CHECK(equal(sort(order).values, arange(50)));
  CHECK(!equal(order, randperm(50)));
}

TEST_CASE("subscripts without tensors give a view, and numbers can be written") {
  const Tensor x = arange(6).view({2, 3});
  index(x, {Slice(), 1}).fill_(9);
  index_put_(x, {x == 5}, (int64_t{1} << 60) + 1);
  index_put_(x, {0}, 10, true);
  CHECK(equal(x, index_tensor({10, 19, 12, 3, 9, (int64_t{1} << 60) + 1}, {2, 3})));
}

TEST_CASE("composed ops refuse bad arguments by name") {
  const Tensor x = ones({2, 3});
  const Tensor images = ones({1, 4, 3, 3});
  CHECK_THROWS_WITH(einsum("ij,jk", {x, x}), mentions("gives 'j' the sizes 3 and 2"));
  CHECK_THROWS_WITH(einsum("ij,jk", {x}), mentions("names 2 operands"));
  CHECK_THROWS_WITH(einsum("ijk", {x}), mentions("a letter for each axis"));
  CHECK_THROWS_WITH(einsum("ij->k", {x}), mentions("'k' in its result"));
  CHECK_THROWS_WITH(einsum("i1", {x}), mentions("only letters"));
  // As one offset, [0, 3] would be the element [1, 0].
  CHECK_THROWS_WITH(index(x, {index_tensor({0}), index_tensor({3})}),
                    mentions("index 3 is out of range for axis 1"));
  CHECK_THROWS_WITH(index(x, {index_tensor({-3})}), mentions("index -3 is out of range"));
  CHECK_THROWS_WITH(index(x, {0, 0, 0}), mentions("take 3 axes"));
  CHECK_THROWS_WITH(index(x, {x}), mentions("convert it to int64"));
  CHECK_THROWS_WITH(index(x, {x.t() > 0}), mentions("the mask has shape [3, 2]"));
  CHECK_THROWS_WITH(index_put(x, {0}, x), mentions("do not broadcast to [3]"));
  CHECK_THROWS_WITH(masked_scatter(x, x > 0, ones({5})), mentions("masked_scatter: the index 5"));
  CHECK_THROWS_WITH(multinomial(x - 2, 1), mentions("negative"));
  CHECK_THROWS_WITH(multinomial(x * NAN, 1, true), mentions("NaN"));
  CHECK_THROWS_WITH(multinomial(x, 4), mentions("fewer than 4 positive"));
  CHECK_THROWS_WITH(bitwise_and(x, 1), mentions("integers or bools"));
  CHECK_THROWS_WITH(pad(x, {3, 0}, PaddingMode::reflect), mentions("a width of 2"));
  CHECK_THROWS_WITH(interpolate(images, {}), mentions("size or scale_factor"));
  CHECK_THROWS_WITH(interpolate(images, {.scale_factor = {0.1}}), mentions("the size 0"));
  CHECK_THROWS_WITH(grid_sample(images, images), mentions("[1, P, Q, 2]"));
  CHECK_THROWS_WITH(group_norm(images, 3), mentions("3 groups"));
}

}  // namespace
}  // namespace lockstep::testing::composed_test
