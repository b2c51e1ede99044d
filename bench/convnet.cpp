// Trains a small convolutional net on one CIFAR-sized batch. Its twin is peer/convnet.py.
#include "bench/steps.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/nn/containers.hpp"
#include "lockstep/nn/modules/activation.hpp"
#include "lockstep/nn/modules/batch_norm.hpp"
#include "lockstep/nn/modules/convolution.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "lockstep/nn/modules/pooling.hpp"
#include "lockstep/nn/modules/shapes.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"

using namespace lockstep;

int main(int argc, char** argv) {
  const auto numbers = bench::read_numbers(argc, argv, 3, "THREADS STEPS BATCH");
  set_num_threads(static_cast<int>(numbers[0]));

  Sequential net;
  int64_t channels = 3;
  for (const int64_t width : {32, 64, 128}) {
    for (int layer = 0; layer < 2; ++layer) {
      net.add<Conv2d>(channels, width, 3, Conv2dOptions{.padding = 1, .bias = false});
      net.add<BatchNorm2d>(width);
      net.add<ReLU>();
      channels = width;
    }
    if (width < 128) net.add<MaxPool2d>(2);
  }
  net.add<AdaptiveAvgPool2d>(1);
  net.add<Flatten>();
  net.add<Linear>(channels, 10);

  SGD optimizer(net.parameters(), {.lr = 0.05, .momentum = 0.9});
  const Tensor images = randn({numbers[2], 3, 32, 32});
  const Tensor classes = randint(0, 10, {numbers[2]});
  bench::time_steps(numbers[1], [&] {
    const Tensor loss = cross_entropy(net(images), classes);
    loss.backward();
    optimizer.step();
    optimizer.zero_grad();
    return loss.item();
  });
}
