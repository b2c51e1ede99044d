// The elementwise, reducing and shaping ops against PyTorch and against finite differences.
#include <cmath>

#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/fixtures.hpp"

namespace lockstep::testing::op_fixtures_test {
namespace {

using In = const Tensor&;

FixtureOp unary(const char* name, Tensor (*function)(In)) {
  return {name, [=](Call x) { return function(x[0]); }};
}

template <class Argument>
FixtureOp binary(const char* name, Tensor (*function)(const Argument&, const Argument&)) {
  return {name, [=](Call x) { return function(x[0], x[1]); }};
}

FixtureOp in_place(const char* name, void (*change)(In, In)) {
  return {name, [=](Call x) {
            const Tensor whole = x[0].clone();
            change(whole.slice(1, 1), x[1]);
            return whole;
          }};
}

FixtureOp reduction(const char* name, Tensor (*function)(In, const Axes&, bool)) {
  return {name, [=](Call x) { return function(x[0], x.list(1), x.flag(0)); }};
}

FixtureOp norm_of_order(const char* name, double p) {
  return {name, [=](Call x) { return norm(x[0], p, x.list(1), x.flag(0)); }};
}

TEST_CASE("elementwise ops agree with PyTorch") {
  // clang-format off
  check_fixtures("elementwise", {
      unary("neg", neg), unary("abs", abs), unary("square", square), unary("exp", exp),
      unary("expm1", expm1), unary("sin", sin), unary("cos", cos), unary("tanh", tanh),
      unary("erf", erf), unary("sign", sign), unary("floor", floor), unary("ceil", ceil),
      unary("round", round), unary("reciprocal", reciprocal), unary("sqrt", sqrt),
      unary("rsqrt", rsqrt), unary("log", log), unary("log1p", log1p), unary("isnan", isnan),
      unary("isfinite", isfinite), unary("logical_not", logical_not), unary("sigmoid", sigmoid),
      unary("relu", relu), unary("gelu", gelu), unary("gelu_tanh", gelu_tanh), unary("silu", silu),
      unary("leaky_relu", [](In x) { return leaky_relu(x, 0.2); }),
      unary("elu", [](In x) { return elu(x, 1.5); }),
      unary("softplus", [](In x) { return softplus(x, 2); }),
      unary("clamp", [](In x) { return clamp(x, -1, 1); }),
      unary("clamp_low", [](In x) { return clamp(x, 0, INFINITY); }),
      binary("add", add), binary("sub", sub), binary("mul", mul), binary("div", div),
      binary("pow", pow), binary("maximum", maximum), binary("minimum", minimum),
      binary("eq", eq), binary("ne", ne), binary("lt", lt), binary("le", le), binary("gt", gt),
      binary("ge", ge), binary("logical_and", logical_and), binary("logical_or", logical_or),
      binary("logical_xor", logical_xor),
      {"pow_number", [](Call x) { return pow(x[0], x[1].item()); }},
      unary("numbers", [](In x) {
        return (2 - x) * 3 + 1.5 / x - x / 4 + pow(2, x) + maximum(x, 1) + 0.5;
      }),
      unary("whole_numbers", [](In x) { return 3 * x + ((int64_t{1} << 53) + 1); }),
      {"where", [](Call x) { return where(x[0], x[1], x[2]); }},
      {"masked_fill", [](Call x) { return masked_fill(x[0], x[1], -4); }},
      in_place("add_", [](In x, In y) { x += y; }),
      in_place("add_alpha_", [](In x, In y) { x.add_(y, 3); }),
      in_place("sub_", [](In x, In y) { x -= y; }),
      in_place("mul_", [](In x, In y) { x.mul_(y); }),
      in_place("div_", [](In x, In y) { x.div_(y); }),
      in_place("mul_self_", [](In x, In y) { x.mul_(x).add_(y); }),
      in_place("numbers_", [](In x, In y) { x.add_(1).mul_(3).sub_(0.5).div_(4).add_(y); }),
      in_place("clamp_", [](In x, In y) { x.clamp_(-1, 1).add_(y); }),
      in_place("relu_", [](In x, In y) { x.add_(y / 4).relu_(); }),
      in_place("masked_fill_", [](In x, In y) { x.masked_fill_(y > 1, 7); }),
      in_place("fill_", [](In x, In y) { x.fill_(2).mul_(y); }),
  });
  // clang-format on
}

TEST_CASE("reductions agree with PyTorch") {
  // clang-format off
  check_fixtures("reduction", {
      reduction("sum", sum), reduction("mean", mean), reduction("amax", amax),
      reduction("amin", amin), reduction("logsumexp", logsumexp), reduction("any", any),
      reduction("all", all), norm_of_order("norm", 2), norm_of_order("norm_1", 1),
      norm_of_order("norm_3", 3), norm_of_order("norm_inf", INFINITY),
      {"var", [](Call x) { return var(x[0], x.list(1), {.keepdim = x.flag(0)}); }},
      {"var_biased", [](Call x) { return var(x[0], x.list(1), {0, x.flag(0)}); }},
      {"stddev", [](Call x) { return stddev(x[0], x.list(1), {.keepdim = x.flag(0)}); }},
      {"max", [](Call x) { return max(x[0], x.integer(1), x.flag(0)).values; }},
      {"min", [](Call x) { return min(x[0], x.integer(1), x.flag(0)).values; }},
      {"argmax", [](Call x) { return argmax(x[0], x.integer(1), x.flag(0)); }},
      {"argmin", [](Call x) { return argmin(x[0], x.integer(1), x.flag(0)); }},
      {"cumsum", [](Call x) { return cumsum(x[0], x.integer(1)); }},
      unary("of_all", [](In x) { return max(x) - 2 * min(x) + argmax(x) + mean(x); }),
  });
  // clang-format on
}

TEST_CASE("views and shape ops agree with PyTorch") {
  // clang-format off
  check_fixtures("shape", {
      unary("view", [](In x) { return x.view({x.size(0), 3, 2, 2}); }),
      unary("reshape", [](In x) { return x.transpose(1, 2).reshape({-1, 6}); }),
      unary("flatten", [](In x) { return x.flatten(1); }),
      unary("squeeze", [](In x) { return x.unsqueeze(-1).unsqueeze(1).squeeze(-1).squeeze(2); }),
      unary("permute", [](In x) { return x.permute({2, 0, -2}); }),
      unary("expand", [](In x) { return x.slice(1, 0, 1).expand({2, -1, 2, 4}); }),
      unary("narrow", [](In x) { return x.narrow(-1, -3, 2); }),
      unary("slice", [](In x) { return x.slice(1, -2).slice(2, 1, INT64_MAX, 2); }),
      unary("select", [](In x) { return x.select(1, -1) + x.select(1, 0) * x.select(1, 2); }),
      unary("split", [](In x) { return cat({split(x, 3, -1)[1], split(x, 3, -1)[0]}, -1); }),
      unary("split_sizes", [](In x) { return split(x, {1, 0, 2}, 1)[2]; }),
      unary("chunk", [](In x) { return chunk(x, 3, 2)[0] * chunk(x, 3, 2)[1]; }),
      unary("unbind", [](In x) { return stack(unbind(x, 1), -1); }),
      unary("repeat", [](In x) { return repeat(x.slice(1, 0, 1).slice(2, 0, 2), {2, 1, 2, 2}); }),
      unary("flip", [](In x) { return flip(x, {0, -1}); }),
      unary("pad", [](In x) { return pad(x, {1, -2, -1, 2}, 9); }),
      unary("tril", [](In x) { return tril(x, -1); }),
      unary("triu", [](In x) { return triu(x, 1); }),
      {"cat", [](Call x) { return cat(x.inputs, 1); }},
      {"stack", [](Call x) { return stack(x.inputs); }},
  });
  // clang-format on
}

}  // namespace
}  // namespace lockstep::testing::op_fixtures_test
