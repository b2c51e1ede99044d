// What a checkpoint holds, and that any layout continues from it.
#include "lockstep/autograd/grad.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/runtime/memory.hpp"
#include "runtime/io/safetensors.hpp"
#include "tests/support/tensors.hpp"
#include "tests/zero/checkpointed.hpp"

namespace lockstep::testing::checkpoint_test {
namespace {

constexpr int64_t kWide = 60'000;  // several transfers and blocks of checksums, cut anywhere

int64_t elements_in_files(const std::filesystem::path& checkpoint, const std::string& prefix) {
  int64_t elements = 0;
  for (const std::string& name : names_in(checkpoint)) {
    if (!name.ends_with(".safetensors")) continue;
    const safetensors::Reader reader(checkpoint / name);
    for (const safetensors::Entry& entry : reader.entries()) {
      if (entry.name.starts_with(prefix)) elements += entry.shape.numel();
    }
  }
  return elements;
}

TEST_CASE("a run that changes its layout at each step has the bits of an unbroken one") {
  const auto [precision, width, steps] =
      GENERATE(table<DType, int64_t, int>({{DType::float32, 500, 20},
                                           {DType::bfloat16, 500, 10},
                                           {DType::float16, 500, 12},
                                           {DType::bfloat16, kWide, 4}}));
  CAPTURE(precision, width);
  const auto train = [&, precision = precision, width = width](
                         const Setting& setting, const ScratchDir& folder, int until) {
    return run_in(setting, [&](const Layout& layout, Observed& seen) {
      // Another seed, so that nothing is right by chance.
      Training training(layout, width, precision, std::filesystem::is_empty(folder.path()) ? 1 : 2);
      Checkpoints checkpoints(folder.path(), training.engine);
      checkpoints.load();
      training.run_to(until, &seen);
      checkpoints.save(until);
      seen.add(training.engine.weights_hash());
      checkpoints.wait();
    });
  };
  const ScratchDir folder;
  Observed broken;
  for (int step = 1; step <= steps; ++step) {
    const Observed part = train(draw_setting(7 * step + width, 3), folder, step);
    broken.numbers.insert(broken.numbers.end(), part.numbers.begin(), part.numbers.end());
    broken.texts = part.texts;
  }
  check_same(broken, train({}, ScratchDir(), steps));
  CHECK(names_in(folder.path()).size() == 2);
}

TEST_CASE("case 11: tied weights are saved once, and stay tied") {
  struct Holder : Module<Holder> {
    explicit Holder(const Tensor& shared) : w(register_parameter("w", shared)) {}
    Tensor forward(const Tensor& x) { return w * x; }
    Tensor w;
  };
  struct Tied : Module<Tied> {
    Holder& a = register_module<Holder>("a", tensor({3}));
    Holder& b = register_module<Holder>("b", a.w);
  };
  const ScratchDir folder;
  const RankBody step = [&](const Layout& layout, Observed& seen) {
    Tied model;
    Engine engine(model, SGD({.lr = 0.1, .momentum = 0.5}), {}, layout);
    Checkpoints checkpoints(folder.path(), engine);
    checkpoints.load();
    for ([[maybe_unused]] const MicroBatch micro : engine.micro_batches()) {
      model.b(model.a(ones({1}))).sum().backward();
    }
    seen.add(engine.step().grad_norm);
    seen.add(model.a.w);
    seen.add(model.b.w);
    checkpoints.save(engine.steps_taken());
    checkpoints.wait();
  };
  check_numbers(run_in({2, 1, {.stage = 3}}, step), {6, 2.4, 2.4});
  CHECK(elements_in_files(folder.path() / "step-00000001", "model/weights/") == 1);
  CHECK(elements_in_files(folder.path() / "step-00000001", "model/optimizer/") == 1);
  // The momentum is 0.5 * 6 + 4.8.
  check_numbers(run_in({3, 1, {.stage = 1}}, step), {4.8, 1.62, 1.62});
}

TEST_CASE("case 12: odd shapes go through files with no padding") {
  const auto train = [](const Setting& setting, const ScratchDir& folder, int until) {
    return run_in(setting, [&](const Layout& layout, Observed& seen) {
      Bag bag;
      for (const Shape& shape : {Shape{}, Shape{0}, Shape{1}, Shape{7}, Shape{5, 3}}) {
        bag.add("p" + std::to_string(bag.parameters().size()), random_tensor(shape, 3).to_vector(),
                shape);
      }
      Engine engine(bag, AdamW({.lr = 0.1}), {.global_batch = 2, .micro_batch = 1}, layout);
      Checkpoints checkpoints(folder.path(), engine);
      checkpoints.load();
      while (engine.steps_taken() < until) {
        for ([[maybe_unused]] const MicroBatch micro : engine.micro_batches()) {
          Tensor loss = zeros({});
          for (const Tensor& p : bag.parameters()) loss = loss + (p * randn_like(p)).sum();
          loss.backward();
        }
        engine.step();
      }
      for (const Tensor& parameter : bag.parameters()) seen.add(parameter);
      checkpoints.save(until);
      checkpoints.wait();
    });
  };
  const Observed expected = train({}, ScratchDir(), 3);
  for (int stage = 0; stage <= 3; ++stage) {
    const ScratchDir folder;
    train({3, 1, {.stage = stage}}, folder, 1);
    train({4, 1, {.stage = 3 - stage}}, folder, 2);
    CHECK(elements_in_files(folder.path() / "step-00000002", "model/") == 3 * (1 + 1 + 7 + 15));
    check_same(train({3, 1, {.stage = stage}}, folder, 3), expected);
  }
}

TEST_CASE("two engines on one model are saved with the user's own state") {
  const ScratchDir folder;
  const std::string bytes("a\0\xff", 3);
  const auto train = [&](const Setting& setting, const std::string& path, int until) {
    return run_in(setting, [&](const Layout& layout, Observed& seen) {
      Net net(500);
      Engine first(net, AdamW(net.wide->parameters(), {.lr = 0.1}), {.global_batch = 4}, layout);
      Engine second(net, SGD({.lr = 0.1, .momentum = 0.9}), {.global_batch = 4}, layout);
      Checkpoints checkpoints(path, {{"first", first}, {"second", second}});
      UserState user{{{"bytes", bytes}, {"empty", ""}},
                     {{"strided", arange(6).view({2, 3}).t()}, {"sum", zeros({})}}};
      if (const auto loaded = checkpoints.load()) user = loaded->user;
      while (first.steps_taken() < until) {
        for ([[maybe_unused]] const MicroBatch micro : first.micro_batches()) {
          (net(randn({4, 500}), true) * randn({4, 5})).sum().backward();
        }
        user.tensors["sum"].add_(first.step().loss);
        second.step();
      }
      checkpoints.save(until, user);
      checkpoints.wait();
      Net bare(500, 2);
      load_weights(path, bare, {"first", "second"});
      for (const auto& [name, tensor] : user.tensors) seen.add(tensor);
      for (const auto& [name, value] : user.values) seen.add(value);
      for (const Tensor& parameter : bare.parameters()) seen.add(parameter);
      seen.add(first.weights_hash() + second.weights_hash());
    });
  };
  train({2, 1, {.stage = 3}}, folder.path() / "a/b/", 1);
  check_same(train({3, 1, {.stage = 2}}, folder.path() / "a/b", 3),
             train({}, folder.path() / "c", 3));
}

TEST_CASE("weights load into a bare model, or straight into shards") {
  const ScratchDir folder;
  const Observed saved = run_in({3, 1, {.stage = 3}}, [&](const Layout& layout, Observed& seen) {
    Training training(layout, kWide);
    training.run_to(1);
    Checkpoints checkpoints(folder.path(), training.engine);
    const int64_t before = memory_stats().now.total;
    reset_peak_memory();
    checkpoints.save(1);
    checkpoints.load();
    seen.add(memory_stats().at_peak.total - before < 1024);
    seen.add(training.engine.weights_hash());
  });
  const int ranks = GENERATE(1, 4);
  check_same(saved, run_in({ranks, 1, {.stage = 3}}, [&](const Layout& layout, Observed& seen) {
               Net net(kWide, 2);
               load_weights(ranks == 1 ? folder.path() / "step-00000001" : folder.path(), net);
               Engine engine(net, SGD(), {}, layout);
               seen.add(memory_stats().at_peak.total < kWide * 5 * 4 / ranks + 50'000);
               seen.add(engine.weights_hash());
             }));
  CHECK(saved.numbers[0] == 1);
}

TEST_CASE("frozen parameters can be left out") {
  const ScratchDir folder;
  Training training;
  training.run_to(1);
  Checkpoints(folder.path(), training.engine, {.omit_frozen = true}).save(1);
  CHECK(elements_in_files(folder.path() / "step-00000001", "model/weights/frozen") == 0);
  Training same_base;
  Checkpoints(folder.path(), same_base.engine).load();
  CHECK(same_base.engine.weights_hash() == training.engine.weights_hash());

  same_base.net.frozen->requires_grad_(true);
  same_base.run_to(2);
  CHECK_THROWS_WITH(Checkpoints(folder.path(), same_base.engine).load(),
                    mentions("frozen.weight was left out as frozen"));
}

TEST_CASE("what does not fit is refused by name, and nothing changes") {
  const ScratchDir folder;
  const std::string path = folder.path();
  Training training;
  Checkpoints checkpoints(path, training.engine, {.recipe = {{"data", "old"}}});
  CHECK(!checkpoints.load());
  CHECK_THROWS_WITH(load_weights(path, training.net), mentions("holds no checkpoint"));
  training.backward();
  CHECK_THROWS_WITH(checkpoints.save(1), mentions("has a gradient") && mentions("zero_grad()"));
  training.engine.step();
  for ([[maybe_unused]] const MicroBatch micro : training.engine.micro_batches()) {
    CHECK_THROWS_WITH(checkpoints.save(1), mentions("saving step 1"));
  }
  checkpoints.save(5);
  CHECK_THROWS_WITH(checkpoints.save(5), mentions("never overwritten"));
  CHECK_THROWS_WITH(checkpoints.save(4), mentions("step-00000005 exists"));

  Training wider({}, 501);
  const std::string hash = wider.engine.weights_hash();
  CHECK_THROWS_WITH(Checkpoints(path, wider.engine).load(),
                    mentions("wide.weight was saved with the shape [5, 500], but has [5, 501]"));
  CHECK(wider.engine.weights_hash() == hash);
  Net net(500);
  Engine sgd(net, SGD({.momentum = 0.9}), Training::recipe(DType::float32));
  CHECK_THROWS_WITH(Checkpoints(path, sgd).load(), mentions("of another optimizer"));
  CHECK_THROWS_WITH(Checkpoints(path, {{"other", sgd}}).load(), mentions("no engine 'other'"));
  CHECK_THROWS_WITH(Checkpoints(path, {{"a", sgd}, {"a", sgd}}), mentions("its own name"));
  CHECK_THROWS_WITH(load_weights(path, *net.wide), mentions("weight is missing"));

  Training half({}, 500, DType::float16);
  CHECK_THROWS_WITH(Checkpoints(path, half.engine, {.recipe = {{"data", "new"}}}).load(),
                    mentions("data: was old, is new") && mentions("precision: was fp32, is fp16"));
  CHECK(Checkpoints(path, half.engine, {.accept_changes = true}).load()->step == 5);
  CHECK(same_bits(half.net.wide->weight, training.net.wide->weight.to(DType::float16)));
}

TEST_CASE("a graph from before a load refuses to run") {
  const ScratchDir folder;
  Training training;
  Checkpoints checkpoints(folder.path(), training.engine);
  checkpoints.save(0);
  const Tensor loss = (training.net.wide->bias * training.net.wide->bias).sum();
  checkpoints.load();
  CHECK_THROWS_WITH(loss.backward(), mentions("wide.bias"));
}

TEST_CASE("case 17: a rank that saves alone is named") {
  const ScratchDir folder;
  const auto body = [&] {
    Training training;
    if (rank() == 1) Checkpoints(folder.path(), training.engine).save(0);
    training.run_to(1);
  };
  CHECK_THROWS_WITH(run_ranks_as_threads({.ranks = 2}, body), mentions("saving step 0"));
  CHECK(names_in(folder.path()).empty());
}

}  // namespace
}  // namespace lockstep::testing::checkpoint_test
