// The composed ops and their modules keep the promise, and can be planned.
#include "lockstep/autograd/ops/advanced_indexing.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/einsum.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/resampling.hpp"
#include "lockstep/autograd/ops/sampling.hpp"
#include "lockstep/nn/modules/convolution_nd.hpp"
#include "lockstep/nn/modules/group_norm.hpp"
#include "lockstep/nn/modules/recurrent.hpp"
#include "lockstep/nn/modules/transformer.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/zero/plan.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/layouts.hpp"

namespace lockstep::testing::composed_modules_test {
namespace {

struct Layers : Module<Layers> {
  Conv1d& conv = register_module<Conv1d>(
      "conv", 4, 4, 3, Conv1dOptions{.padding = 1, .padding_mode = PaddingMode::reflect});
  GroupNorm& norm = register_module<GroupNorm>("norm", 2, 4);
  LSTM& lstm = register_module<LSTM>(
      "lstm", 4, 2,
      RecurrentOptions{
          .num_layers = 2, .batch_first = true, .dropout = 0.2, .bidirectional = true});
  TransformerDecoderLayer& decoder = register_module<TransformerDecoderLayer>(
      "decoder", 4, 2, TransformerLayerOptions{.dim_feedforward = 6, .batch_first = true});
  Tensor table = register_parameter("table", {5, 4}, Init::normal(0, 1));

  Tensor forward(const Tensor& x, const Tensor& lengths) {
    const Tensor signal = interpolate(norm(conv(x)), {.size = {3}, .mode = Interpolation::linear});
    const Tensor memory = lstm(signal.transpose(1, 2), Tensor(), Tensor(), lengths).output;
    const Tensor draws = multinomial(exp(einsum("btc,vc->bv", {memory, table})), 3);
    const AttentionMasks masks{.key_padding_mask = arange(3) >= lengths.unsqueeze(1)};
    return decoder(index(table, {draws}), memory, masks, masks);
  }
};

struct Model : Module<Model> {
  ModuleList<Layers>& blocks = register_module<ModuleList<Layers>>("blocks");

  Model() { blocks.emplace_back(); }

  Tensor forward(const MicroBatch& micro) {
    const Tensor x = randn({micro.size, 4, 5});
    const Tensor y = blocks[0](x, randint(1, 4, {micro.size}));
    return square(y - 1).mean();
  }
};

TEST_CASE("composed ops and modules give the same bits under every layout") {
  const DType precision = GENERATE(DType::float32, DType::bfloat16);
  const auto train = [=](const Layout& layout, Observed& outcome) {
    Model model;
    Engine engine(model, Adam({.lr = 0.05}),
                  {.global_batch = 6, .micro_batch = 2, .precision = precision}, layout);
    for (int step = 0; step < 2; ++step) {
      for (const MicroBatch micro : engine.micro_batches()) model(micro).backward();
      outcome.add(engine.step().loss);
    }
    outcome.add(engine.weights_hash());
  };
  const Observed losses = everywhere(train, {1, 3});
  CHECK(losses.numbers[1] < losses.numbers[0]);
}

TEST_CASE("the memory of composed ops and modules is planned to the byte") {
  Model model;
  const Recipe recipe{.global_batch = 16};
  const auto train = [&](const MicroBatch& micro) { model(micro).backward(); };
  const MemoryPlan plan = plan_memory({model, Adam(), recipe, train});
  const int64_t others = memory_stats().now.total;
  Engine engine(model, Adam(), recipe);
  reset_peak_memory();
  for (int step = 0; step < 2; ++step) {
    for (const MicroBatch micro : engine.micro_batches()) train(micro);
    engine.step();
  }
  CHECK(memory_stats().at_peak.total - others == plan.peak_tensor_bytes);
}

}  // namespace
}  // namespace lockstep::testing::composed_modules_test
