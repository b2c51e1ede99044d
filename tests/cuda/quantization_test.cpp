// Quantized weights, smaller optimizer state and offloaded activations on the device cuda.
#include "lockstep/nn/containers.hpp"
#include "lockstep/nn/fine_tuning.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/nn/quantize.hpp"
#include "lockstep/runtime/random.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::quantization_test {
namespace {

TEST_CASE("quantized weights expand to the CPU's values") {
  const Quantization format = GENERATE(Quantization::nf4, Quantization::int8);
  const DType precision = GENERATE(DType::float32, DType::bfloat16);
  const auto expanded = [&] {
    manual_seed(1);
    Linear layer(37, 21);
    layer.weight.requires_grad_(false);
    quantize(layer, format);
    const Engine engine(layer, AdamW(), {.precision = precision});
    return layer.weight.to_vector();
  };
  const std::vector<float> expected = expanded();
  on_cuda([&] { CHECK(expanded() == expected); });
}

TEST_CASE("products by tiles agree with the CPU's") {
  const auto results = [] {
    manual_seed(1);
    Linear layer(1031, 1030);
    layer.requires_grad_(false);
    quantize(layer, Quantization::nf4);
    const Tensor x = random_tensor({2, 1031}, 2).requires_grad_();
    const Tensor y = layer(x, random_tensor({2, 1030}, 3));
    y.backward(random_tensor({2, 1030}, 4));
    return Tensors{y.detach().to(Device::cpu), x.grad().to(Device::cpu)};
  };
  const Tensors expected = results();
  on_device(Device::cuda, [&] {
    const Tensors actual = results();
    for (size_t i = 0; i < actual.size(); ++i) check_close(actual[i], expected[i], {1e-4, 1e-5});
  });
}

// Offloaded state is rounded by the CPU's kernels, so this also compares the two.
TEST_CASE("offload changes no bit of a run in little memory") {
  enable_cuda();
  const StateType state = GENERATE(StateType::bf16, StateType::int8);
  const RankBody train = [&](const Layout& layout, Observed& seen) {
    manual_seed(1);
    Sequential model;
    for (int block = 0; block < 2; ++block) model.add<Linear>(50, 50);
    apply_lora(model, {.rank = 24});
    quantize(model, Quantization::nf4);
    Engine engine(model, AdamW({.lr = 0.01}),
                  {.global_batch = 2, .micro_batch = 1, .optimizer_state = state}, layout);
    for (int step = 0; step < 3; ++step) {
      for (const MicroBatch micro : engine.micro_batches())
        model(random_tensor({3, 50}, micro.index).to(layout.device)).mean().backward();
      seen.add(engine.step().loss);
    }
    seen.add(engine.weights_hash());
  };
  const Observed expected = run_in({.layout = {.device = Device::cuda}}, train);
  for (const Offload place : {Offload::cpu, Offload::disk}) {
    const Layout layout{.stage = 3,
                        .offload_optimizer = place,
                        .offload_params = place,
                        .recompute = {Recompute::kAllBlocks},
                        .device = Device::cuda,
                        .offload_activations = place};
    check_same(run_in({.ranks = 2, .layout = layout}, train), expected);
  }
}

}  // namespace
}  // namespace lockstep::testing::quantization_test
