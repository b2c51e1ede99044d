// Softmax, the losses, and the ops that work through indices.
#include <cmath>

#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/gradcheck.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/autograd/ops/softmax.hpp"
#include "lockstep/runtime/random.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/fixtures.hpp"

namespace lockstep::testing::classes_test {

namespace {

Reduction reduction(Call x) { return static_cast<Reduction>(x.integer(0)); }
ClassLossOptions class_options(Call x) { return {x[2], x.integer(1), reduction(x), x.real(2)}; }
Tensor part(Call x, const Selection& sorted) { return x.flag(2) ? sorted.indices : sorted.values; }

FixtureOp pairwise(const char* name, Tensor (*loss)(const Tensor&, const Tensor&, Reduction)) {
  return {name, [loss](Call x) { return loss(x[0], x[1], reduction(x)); }};
}

}  // namespace

TEST_CASE("softmax and the losses agree with PyTorch") {
  check_fixtures(
      "losses",
      {
          {"softmax", [](Call x) { return softmax(x[0], x.integer(0)); }},
          {"log_softmax", [](Call x) { return log_softmax(x[0], x.integer(0)); }},
          {"softmax_broadcast",
           [](Call x) {
             return softmax(x[0].expand({2, 3, 2}), 1);
           }},
          pairwise("mse_loss", mse_loss),
          pairwise("l1_loss", l1_loss),
          pairwise("binary_cross_entropy", binary_cross_entropy),
          pairwise("binary_cross_entropy_with_logits", binary_cross_entropy_with_logits),
          {"mse_loss_broadcast",
           [](Call x) {
             return mse_loss(x[0].expand({2, 3}), x[1].expand({2, 3}));
           }},
          {"kl_div",
           [](Call x) {
             return kl_div(x[0], x[1], {reduction(x), x.flag(1)});
           }},
          {"cross_entropy", [](Call x) { return cross_entropy(x[0], x[1], class_options(x)); }},
          {"nll_loss", [](Call x) { return nll_loss(x[0], x[1], class_options(x)); }},
      });
}

TEST_CASE("indexing agrees with PyTorch") {
  check_fixtures(
      "indexing",
      {
          {"gather", [](Call x) { return gather(x[0], x.integer(0), x[1]); }},
          {"gather_broadcast",
           [](Call x) {
             return gather(x[0].expand({2, 3}), 1, x[1].expand({2, 2}));
           }},
          {"scatter", [](Call x) { return scatter(x[0], x.integer(0), x[1], x[2]); }},
          {"scatter_value", [](Call x) { return scatter(x[0], x.integer(0), x[1], 2.5); }},
          {"scatter_add", [](Call x) { return scatter_add(x[0], x.integer(0), x[1], x[2]); }},
          {"index_select", [](Call x) { return index_select(x[0], x.integer(0), x[1]); }},
          {"index_add", [](Call x) { return index_add(x[0], x.integer(0), x[1], x[2]); }},
          {"one_hot", [](Call x) { return one_hot(x[0], x.integer(0)); }},
          {"sort", [](Call x) { return part(x, sort(x[0], x.integer(0), x.flag(1))); }},
          {"topk",
           [](Call x) { return part(x, topk(x[0], x.integer(3), x.integer(0), x.flag(1))); }},
      });
}

TEST_CASE("of repeated indices the last is written, and a larger source is differentiable") {
  const Tensor repeated = index_tensor({1, 1, 1});
  check_close(scatter(zeros({2}), 0, repeated, tensor({4, 5, 6})), {0, 6});
  const Tensors source{random_tensor({5}, 1).requires_grad_()};
  const auto function = [&](const Tensors& x) {
    return square(scatter_add(zeros({2}), 0, repeated, x[0]));
  };
  gradcheck(function, source);
  gradgradcheck(function, source);
}

TEST_CASE("16-bit values are added up in fp32") {
  const Tensor sum = index_add(zeros({1}, DType::bfloat16), 0, zeros({512}, DType::int64),
                               ones({512}, DType::bfloat16));
  CHECK(same_bits(sum, full({1}, 512, DType::bfloat16)));
  CHECK(mse_loss(sum, sum).dtype() == DType::float32);
}

TEST_CASE("a hard Gumbel sample is exactly one-hot, with the soft sample's gradient") {
  const int axis = GENERATE(0, 1);
  const Tensor logits = random_tensor({50, 7}, 1).requires_grad_();
  manual_seed(3);
  const Tensor soft = gumbel_softmax(logits, {.tau = 0.7, .axis = axis});
  manual_seed(3);
  const Tensor hard = gumbel_softmax(logits, {.tau = 0.7, .hard = true, .axis = axis});
  const Tensor chosen = one_hot(argmax(soft, axis), logits.size(axis)).to(DType::float32);
  CHECK(same_bits(hard, axis == 0 ? chosen.t() : chosen));
  const GradOptions seeded{.grad_outputs = {random_tensor({50, 7}, 2)}};
  CHECK(same_bits(grad(hard, logits, seeded), grad(soft, logits, seeded)));
}

TEST_CASE("Gumbel samples follow the softmax of the logits") {
  manual_seed(4);
  const Tensor probabilities = tensor({0.1F, 0.6F, 0, 0.3F});
  const Tensor samples = gumbel_softmax(log(probabilities).expand({20000, 4}), {.hard = true});
  check_close(samples.mean(0), probabilities, {0.06, 0});

  const Tensors logits{random_tensor({2, 3}, 1).requires_grad_()};
  const auto soft = [](const Tensors& x) { return gumbel_softmax(x[0], {.tau = 0.5}); };
  gradcheck(soft, logits);
  gradgradcheck(soft, logits);
}

TEST_CASE("a class that the target rules out adds nothing to the divergence") {
  const Tensor log_p = log(tensor({0.5, 0.5, 0}));
  CHECK(kl_div(log_p, exp(log_p)).item() == Approx(0).margin(1e-7));
  CHECK(kl_div(log_p, log_p, {.log_target = true}).item() == 0);
}

TEST_CASE("indices out of range are errors that name the op, the index and the size") {
  const Tensor x = zeros({2, 3});
  const Tensor bad = index_tensor({0, 3}), column = bad.unsqueeze(1);
  CHECK_THROWS_WITH(gather(x, 1, column), mentions("gather: the index 3") && mentions("size is 3"));
  CHECK_THROWS_WITH(scatter(x, 1, column, 1.0), mentions("scatter: the index 3"));
  CHECK_THROWS_WITH(scatter_add(x, 1, -column, x), mentions("scatter_add: the index -3"));
  CHECK_THROWS_WITH(index_select(x, 0, bad), mentions("index_select: the index 3"));
  CHECK_THROWS_WITH(index_add(x, 0, bad, x), mentions("index_add: the index 3"));
  CHECK_THROWS_WITH(one_hot(bad, 3), mentions("one_hot: the index 3"));
  CHECK_THROWS_WITH(nll_loss(x, bad), mentions("nll_loss: the index 3"));
  CHECK_THROWS_WITH(cross_entropy(x, bad), mentions("target number 1 is 3"));
  CHECK_THROWS_WITH(index_select(zeros({0, 3}), 0, bad), mentions("size is 0"));
}

TEST_CASE("losses and indexing name what is wrong with their arguments") {
  const Tensor x = zeros({2, 3});
  const Tensor classes = index_tensor({0, 1});
  CHECK_THROWS_WITH(mse_loss(x, zeros({2, 1})), mentions("mse_loss") && mentions("[2, 1]"));
  CHECK_THROWS_WITH(cross_entropy(x, zeros({2})), mentions("integer classes [2]"));
  CHECK_THROWS_WITH(cross_entropy(x, classes, {.label_smoothing = 2}), mentions("from 0 to 1"));
  CHECK_THROWS_WITH(nll_loss(x, classes, {.weight = ones({2})}), mentions("needs [3]"));
  CHECK_THROWS_WITH(softmax(x, 2), mentions("softmax"));
  CHECK_THROWS_WITH(softmax(classes, 0), mentions("int64"));
  CHECK_THROWS_WITH(gumbel_softmax(x, {.tau = 0}), mentions("tau"));
  CHECK_THROWS_WITH(gather(x, 0, x), mentions("give integers"));
  CHECK_THROWS_WITH(gather(x, 0, classes), mentions("as many axes"));
  CHECK_THROWS_WITH(scatter(x, 0, classes.unsqueeze(0), zeros({1, 1})), mentions("source [1, 1]"));
  CHECK_THROWS_WITH(index_add(x, 1, classes, x), mentions("need [2, 2]"));
  CHECK_THROWS_WITH(topk(x, 4), mentions("k is 4"));
}

}  // namespace lockstep::testing::classes_test
