#include "lockstep/autograd/checkpoint.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/batch_norm.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/dropout.hpp"
#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "lockstep/autograd/ops/softmax.hpp"
#include "lockstep/nn/containers.hpp"
#include "lockstep/nn/modules/batch_norm.hpp"
#include "lockstep/nn/modules/convolution.hpp"
#include "lockstep/nn/modules/losses.hpp"
#include "lockstep/nn/modules/pooling.hpp"
#include "lockstep/nn/modules/shapes.hpp"
#include "lockstep/nn/modules/softmax.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/runtime/memory.hpp"
#include "lockstep/runtime/random.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/layouts.hpp"

namespace lockstep::testing::images_test {

namespace {

Size2d pair(Call x, size_t first) { return {x.integer(first), x.integer(first + 1)}; }
Conv2dOpOptions conv_options(Call x) { return {pair(x, 0), pair(x, 2), pair(x, 4), x.integer(6)}; }
Pool2dOptions pool_options(Call x) { return {pair(x, 2), pair(x, 4), x.flag(6), x.flag(7)}; }

// Every fused op of this family, and those of the losses. It takes [4, 2, 8, 8].
struct Net : Module<Net> {
  Net() {
    layers.add<Conv2d>(2, 4, 3, Conv2dOptions{.padding = 1});
    layers.add<BatchNorm2d>(4);
    layers.add<MaxPool2d>(2);
    layers.add<ConvTranspose2d>(4, 4, 2, Conv2dOptions{.stride = 2, .groups = 4});
    layers.add<AvgPool2d>(2);
    layers.add<Softmax>(1);
    layers.add<AdaptiveAvgPool2d>(2);
    layers.add<Identity>();
    layers.add<Flatten>();
    layers.add<BatchNorm1d>(16);
    layers.add<LogSoftmax>(1);
  }
  Tensor forward(const Tensor& x) { return criterion(layers(x), arange(4)); }

  Sequential& layers = register_module<Sequential>("layers");
  CrossEntropyLoss& criterion = register_module<CrossEntropyLoss>("criterion");
};

}  // namespace

TEST_CASE("image ops agree with PyTorch") {
  const Tolerance sums{1e-5, 1e-5};
  check_fixtures(
      "images",
      {
          {"conv2d", [](Call x) { return conv2d(x[0], x[1], x[2], conv_options(x)); }, sums},
          {"conv2d_broadcast",
           [](Call x) {
             return conv2d(x[0].expand({2, 2, 3, 3}), x[1].expand({2, 2, 2, 2}));
           },
           sums},
          {"conv_transpose2d",
           [](Call x) { return conv_transpose2d(x[0], x[1], x[2], conv_options(x), x.integer(7)); },
           sums},
          {"max_pool2d", [](Call x) { return max_pool2d(x[0], pair(x, 0), pool_options(x)); }},
          {"max_pool2d_broadcast",
           [](Call x) {
             return max_pool2d(x[0].expand({2, 4, 4}), 2);
           }},
          {"avg_pool2d", [](Call x) { return avg_pool2d(x[0], pair(x, 0), pool_options(x)); }},
          {"adaptive_avg_pool2d", [](Call x) { return adaptive_avg_pool2d(x[0], pair(x, 0)); }},
          {"batch_norm",
           [](Call x) {
             return batch_norm(x[0], x[1].clone(), x[2].clone(), x[3], x[4],
                               {.training = x.flag(0), .eps = 0.01});
           },
           sums},
          {"batch_norm_broadcast",
           [](Call x) {
             return batch_norm(x[0].expand({3, 2, 16}), {}, {}, {}, {}, {.training = true});
           },
           sums},
          {"running_statistics",
           [](Call x) {
             const Tensor mean = x[1].clone(), variance = x[2].clone();
             batch_norm(x[0], mean, variance, {}, {}, {.training = true, .momentum = 0.25});
             return stack({mean, variance});
           }},
      });
}

TEST_CASE("two backward passes through the fused ops give exactly twice the gradient") {
  Net net;
  Tensors leaves = net.parameters();
  leaves.push_back(random_tensor({4, 2, 8, 8}, 1).requires_grad_());
  const Tensor loss = net(leaves.back());
  loss.backward({.retain_graph = true});
  Tensors twice;
  for (const Tensor& leaf : leaves) twice.push_back(leaf.grad() * 2);
  loss.backward();
  for (size_t i = 0; i < leaves.size(); ++i) CHECK(same_bits(leaves[i].grad(), twice[i]));
}

TEST_CASE("a recomputed block with batch norm and dropout moves its statistics once") {
  const auto run = [](bool recompute) {
    manual_seed(7);
    BatchNorm1d norm(1);
    const Tensor x = tensor({-2, 0, 1, 2, 4, 1, 3, -1}, Shape{8, 1}).requires_grad_();
    const auto block = [&](const Tensor& input) { return square(dropout(norm(input), 0.25)); };
    const Tensor y = recompute ? checkpoint(block, x) : block(x);
    y.sum().backward({.retain_graph = true});
    square(y).mean().backward();
    check_close(norm.running_mean, {0.1F});
    check_close(norm.running_var, {0.9F + 0.1F * 28 / 7});
    return Tensors{x.grad(), norm.weight.grad(), norm.bias.grad(), rand({4})};
  };
  const Tensors plain = run(false), recomputed = run(true);
  for (size_t i = 0; i < plain.size(); ++i) CHECK(same_bits(plain[i], recomputed[i]));
}

TEST_CASE("recompute changes no bit of a convolutional net") {
  const auto run = [](bool recompute) {
    manual_seed(1);
    Net net;
    net.set_recompute(recompute);
    net(random_tensor({4, 2, 8, 8}, 1)).backward();
    Tensors results;
    for (const Tensor& parameter : net.parameters()) results.push_back(parameter.grad());
    for (const NamedTensor& buffer : net.named_buffers()) results.push_back(buffer.tensor);
    return results;
  };
  const Tensors plain = run(false), recomputed = run(true);
  for (size_t i = 0; i < plain.size(); ++i) CHECK(same_bits(plain[i], recomputed[i]));
}

TEST_CASE("a convolutional net trains to the same bits under every layout") {
  const Observed outcome = everywhere([](const Layout& layout, Observed& seen) {
    Net net;
    Engine engine(net, SGD({.lr = 0.05}), {.global_batch = 12, .micro_batch = 4}, layout);
    for (int step = 0; step < 3; ++step) {
      for (MicroBatch micro : engine.micro_batches())
        net(random_tensor({4, 2, 8, 8}, micro.index)).backward();
      seen.add(engine.step().loss);
    }
    seen.add(engine.weights_hash());
  });
  CHECK(outcome.numbers[2] < outcome.numbers[0]);
}

TEST_CASE("the meta device counts the same peak for a convolutional net") {
  const auto peak = [](Device device) {
    set_default_device(device);
    const int64_t before = memory_stats().now.total;
    reset_peak_memory();
    Net()(ones({4, 2, 8, 8})).backward();
    return memory_stats().at_peak.total - before;
  };
  const int64_t planned = peak(Device::meta);
  CHECK(planned == peak(Device::cpu));
}

TEST_CASE("BatchNorm evaluates with its running statistics, as they were in the forward pass") {
  BatchNorm1d norm(1, {.eps = 0, .momentum = 1});
  const Tensor x = tensor({1, 3, 5}, Shape{3, 1}).requires_grad_();
  norm(x);
  norm.eval();
  const Tensor y = norm(x);
  check_close(y, {-1, 0, 1});
  norm.train();
  norm(x * 3);
  check_close(grad(y.sum(), x), {0.5, 0.5, 0.5});

  BatchNorm1d untracked(1, {.eps = 0, .affine = false, .track_running_stats = false});
  untracked.eval();
  check_close(untracked(tensor({2, 6}, Shape{2, 1})), {-1, 1});
  CHECK(untracked.parameters().empty());
}

TEST_CASE("a convolution computes in its weight's type") {
  const Tensor weight = ones({1, 1, 2, 2}, DType::bfloat16);
  CHECK(same_bits(conv2d(ones({1, 2, 2}), weight, ones({1})), full({1, 1, 1}, 5, DType::bfloat16)));
}

TEST_CASE("image ops name what is wrong with their arguments") {
  Sequential layers;
  layers.add<BatchNorm2d>(2);
  CHECK_THROWS_WITH(layers(ones({2, 2})), mentions("in module '0': BatchNorm2d"));

  const Tensor x = zeros({2, 4, 5, 5}), w = zeros({6, 4, 3, 3});
  CHECK_THROWS_WITH(conv2d(x, w, {}, {.groups = 2}),
                    mentions("conv2d") && mentions("has 4 channels") && mentions("need 8"));
  CHECK_THROWS_WITH(conv2d(x, w, {}, {.groups = 4}), mentions("divisor"));
  CHECK_THROWS_WITH(conv2d(x, w, zeros({4})), mentions("needs [6]"));
  CHECK_THROWS_WITH(conv2d(x, w, {}, {.stride = {1, 0}}), mentions("stride is [1, 0]"));
  CHECK_THROWS_WITH(conv2d(x, w, {}, {.dilation = 3}), mentions("spans 7"));
  CHECK_THROWS_WITH(conv2d(x[0][0], w), mentions("[5, 5]"));
  CHECK_THROWS_WITH(conv2d(x.to(DType::uint8), w), mentions("uint8"));
  CHECK_THROWS_WITH(conv_transpose2d(x, w.transpose(0, 1), {}, {}, 1), mentions("output_padding"));
  CHECK_THROWS_WITH(Conv2d(3, 4, 3, {.groups = 2}), mentions("must divide"));
  CHECK_THROWS_WITH(max_pool2d(x, 6), mentions("max_pool2d") && mentions("does not fit"));
  CHECK_THROWS_WITH(avg_pool2d(x, 2, {.padding = 2}), mentions("half the kernel"));
  CHECK_THROWS_WITH(adaptive_avg_pool2d(x, 0), mentions("positive"));
  CHECK_THROWS_WITH(batch_norm(x, {}, {}), mentions("running_mean"));
  CHECK_THROWS_WITH(BatchNorm2d(3)(x), mentions("needs floating-point [4]"));
  CHECK_THROWS_WITH(BatchNorm1d(4)(x), mentions("[N, C, L]"));
  CHECK_THROWS_WITH(BatchNorm1d(4)(zeros({1, 4})), mentions("one value a channel"));
}

}  // namespace lockstep::testing::images_test
