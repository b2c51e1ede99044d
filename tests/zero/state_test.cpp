#include "lockstep/zero/state.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/dist/job.hpp"
#include "lockstep/nn/containers.hpp"
#include "lockstep/nn/modules/batch_norm.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "lockstep/nn/optimizers/adafactor.hpp"
#include "lockstep/nn/optimizers/adagrad.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/nn/optimizers/lamb.hpp"
#include "lockstep/nn/optimizers/lion.hpp"
#include "lockstep/nn/optimizers/rmsprop.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/nn/optimizers/weight_average.hpp"
#include "lockstep/runtime/memory.hpp"
#include "lockstep/runtime/random.hpp"
#include "lockstep/zero/checkpoint.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::state_test {
namespace {

struct Net : Sequential {
  Linear& first = add<Linear>(40, 60);
  BatchNorm1d& norm = add<BatchNorm1d>(60);
  std::shared_ptr<Linear> tied = std::make_shared<Linear>(60, 60);

  Net() {
    add(tied);
    add(tied);
  }
};

Recipe recipe_in(DType precision) {
  return {.global_batch = 12, .micro_batch = 4, .precision = precision};
}

void take_step(Engine& engine, Net& model) {
  for (const MicroBatch micro : engine.micro_batches()) {
    const Tensor x = randn({micro.size, 40}, model.first.weight.dtype());
    square(model(x).to(DType::float32) - 1).mean().backward();
  }
  engine.step();
}

TEST_CASE("a model's state goes through a dict and a file with every bit, under any layout") {
  const DType precision = GENERATE(DType::float32, DType::bfloat16);
  const ScratchDir folder;
  const std::string path = folder.path() / "model.safetensors";
  const Observed outcome = everywhere(
      [&](const Layout& layout, Observed& seen) {
        Net model;
        Engine engine(model, AdamW(), recipe_in(precision), layout);
        take_step(engine, model);
        seen.add(engine.weights_hash());
        const StateDict state = state_dict(model);
        save_safetensors(model, path);

        take_step(engine, model);
        load_state_dict(model, state);
        seen.add(engine.weights_hash());
        take_step(engine, model);
        load_safetensors(model, path);
        seen.add(engine.weights_hash());

        Net fresh;
        load_safetensors(fresh, folder.path());
        seen.add(Engine(fresh, SGD(), recipe_in(precision), layout).weights_hash());
      },
      {1, 3});
  for (const std::string& hash : outcome.texts) CHECK(hash == outcome.texts[0]);
}

TEST_CASE("loading reports names, refuses what does not fit, and then changes nothing") {
  Net model;
  StateDict state = state_dict(model);
  const Tensor before = state.at("0.weight");
  CHECK(state.size() == 10);
  CHECK(state.at("2.weight").is_same(state.at("3.weight")));

  state["0.weight"] = zeros({60, 40});
  state["1.num_batches_tracked"] = index_tensor({7});
  state["extra"] = zeros({1});
  state.erase("0.bias");
  state.erase("2.bias");
  CHECK_THROWS_WITH(load_state_dict(model, state), mentions("0.bias") && mentions("extra"));
  const auto load_with = [&](const std::string& name, const Tensor& tensor) {
    StateDict other = state;
    other[name] = tensor;
    load_state_dict(model, other, {.strict = false});
  };
  CHECK_THROWS_WITH(load_with("1.bias", zeros({6})), mentions("1.bias has the shape [6]"));
  CHECK_THROWS_WITH(load_with("1.bias", zeros({60}, DType::int64)), mentions("1.bias is int64"));
  CHECK_THROWS_WITH(load_with("3.weight", zeros({60, 60})), mentions("tied"));
  const auto prefixed = [](const std::string& name) { return "module." + name; };
  CHECK_THROWS_WITH(load_state_dict(model, state, {false, prefixed}), mentions("none of the"));
  CHECK(same_bits(model.first.weight.to(Device::cpu), before));

  const StateDictReport report = load_state_dict(model, state, {.strict = false});
  CHECK(report.missing == std::vector<std::string>{"0.bias"});
  CHECK(report.unexpected == std::vector<std::string>{"extra"});
  CHECK(model.first.weight.sum().item() == 0);
}

TEST_CASE("files keep any tensors, and take no memory until a parameter is used") {
  const ScratchDir folder;
  const StateDict tensors = {{"ids", index_tensor({1, 1LL << 40})},
                             {"half", random_tensor({3, 5}, 1).to(DType::float16).t()},
                             {"none", zeros({0, 2})}};
  save_safetensors(tensors, folder.path() / "a.safetensors");
  const StateDict read = read_safetensors(folder.path());
  REQUIRE(read.size() == 3);
  for (const auto& [name, tensor] : tensors) CHECK(same_bits(read.at(name), tensor));
  CHECK_THROWS_WITH(save_safetensors(tensors, folder.path() / "no/b"), mentions("no/b"));

  Linear source(300, 300);
  Linear model(300, 300);
  save_safetensors(source, folder.path() / "linear", DType::bfloat16);
  const int64_t bytes = memory_stats().now.total;
  load_safetensors(model, folder.path() / "linear");
  CHECK(memory_stats().now.total == bytes);
  CHECK(same_bits(model.weight, source.weight.to(DType::bfloat16).to(DType::float32)));
  CHECK_THROWS_AS(load_safetensors(model, folder.write("bad", "no safetensors")), InputError);
}

TEST_CASE("each optimizer and its average keep their bits over layouts, restarts and copies") {
  const int choice = GENERATE(0, 1, 2, 3, 4);
  const DType precision = choice % 2 == 0 ? DType::bfloat16 : DType::float32;
  const auto optimizer = [&] {
    const Optimizer all[] = {Adafactor(), Lamb(), LION(), Adagrad(),
                             RMSprop({.momentum = 0.5, .centered = true})};
    return with_weight_average(all[choice], {.decay = 0.5});
  };
  enum class Detour : uint8_t { none, checkpoint, copies };
  const auto run = [&](const Setting& setting, Detour detour) {
    const ScratchDir folder;
    return run_in(setting, [&](const Layout& layout, Observed& seen) {
      manual_seed(1);
      Net model;
      Engine engine(model, optimizer(), recipe_in(precision), layout);
      take_step(engine, model);
      take_step(engine, model);
      if (detour == Detour::checkpoint) {
        Checkpoints checkpoints(folder.path(), engine);
        checkpoints.save(2);
        take_step(engine, model);
        checkpoints.load();
      } else if (detour == Detour::copies) {
        use_averaged_weights(engine, [] {});
        for (const Tensor& parameter : model.parameters()) {
          const ParamState state = optimizer_state(engine, parameter);
          set_optimizer_state(engine, parameter, {});
          set_optimizer_state(engine, parameter, state);
        }
      }
      take_step(engine, model);
      seen.add(engine.weights_hash());
      use_averaged_weights(engine, [&] {
        seen.add(engine.weights_hash());
        seen.add(model.first.weight.sum());
      });
    });
  };
  const Observed plain = run({}, Detour::none);
  CHECK(plain.texts[0] != plain.texts[1]);
  for (uint64_t seed = 0; seed < 4; ++seed) {
    const Setting setting = draw_setting(seed + 4 * static_cast<uint64_t>(choice), 3);
    INFO(setting.describe());
    check_same(run(setting, seed % 2 == 0 ? Detour::checkpoint : Detour::copies), plain);
  }
}

TEST_CASE("the average stands in for the weights, and only for a while") {
  Bag model;
  const Tensor w = model.add("w", {0});
  Engine engine(model, with_weight_average(SGD({.lr = 1}), {.decay = 0.75}));
  for (int step = 0; step < 3; ++step) {
    (-w).sum().backward();
    engine.step();
  }
  use_averaged_weights(engine, [&] { CHECK(w.item() == (0.75F + 0.25F * 2) * 0.75F + 0.25F * 3); });
  CHECK_THROWS_WITH(use_averaged_weights(engine, [&] { engine.step(); }), mentions("outside"));
  CHECK(w.item() == 3);
  CHECK(optimizer_state(engine, w).step == 3);
  CHECK_THROWS_WITH(optimizer_state(engine, ones({1})), mentions("does not hold"));

  Linear other(1, 1);
  Engine plain(other, SGD());
  CHECK_THROWS_WITH(use_averaged_weights(plain, [] {}), mentions("with_weight_average"));
}

TEST_CASE("Adafactor keeps a row and a column for a matrix") {
  Linear model(512, 512, {.bias = false});
  Engine engine(model, Adafactor());
  const int64_t before = memory_stats().now[Category::optimizer];
  model(ones({1, 512})).sum().backward();
  engine.step();
  CHECK(memory_stats().now[Category::optimizer] - before < 512 * 4 * 4);
  CHECK_THAT(engine.describe(), mentions("4.0 KiB of optimizer state"));
}

}  // namespace
}  // namespace lockstep::testing::state_test
