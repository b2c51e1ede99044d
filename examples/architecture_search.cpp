// Differentiable architecture search in the manner of GDAS. Each layer of a supernet offers several
// ops. A micro-batch draws one for each layer and runs only those, so ranks run different graphs.
// The weights and the odds of the draws are trained in turns, on different images.
#include <unistd.h>

#include <filesystem>

#include "example.hpp"
#include "images.hpp"

using namespace lockstep;

constexpr int64_t kLayers = 3;
constexpr int64_t kChannels = 16;
constexpr int64_t kOps = 4;
constexpr const char* kOpNames[kOps] = {"skip", "average", "conv 3x3", "dilated conv 3x3"};

struct Layer : Module<Layer> {
  ModuleList<Sequential>& ops = register_module<ModuleList<Sequential>>("ops");

  Layer() {
    ops.emplace_back().add<Identity>();
    ops.emplace_back().add<AvgPool2d>(3, Pool2dOptions{.stride = 1, .padding = 1});
    for (const int64_t reach : {1, 2}) {
      Sequential& op = ops.emplace_back();
      op.add<Conv2d>(kChannels, kChannels, 3, Conv2dOptions{.padding = reach, .dilation = reach});
      op.add<BatchNorm2d>(kChannels, BatchNormOptions{.track_running_stats = false});
      op.add<ReLU>();
    }
  }

  /// `choice` is one-hot. The chosen op's 1 carries the gradient to the odds.
  Tensor forward(const Tensor& x, const Tensor& choice) {
    const auto chosen = argmax(choice).item<int64_t>();
    return choice[chosen] * ops[chosen](x);
  }
};

struct Supernet : Module<Supernet> {
  Conv2d& stem = register_module<Conv2d>("stem", 3, kChannels, 1);
  ModuleList<Layer>& layers = register_module<ModuleList<Layer>>("layers");
  Linear& head = register_module<Linear>("head", kChannels, example::Images::kClasses);

  Supernet() {
    for (int64_t i = 0; i < kLayers; ++i) layers.emplace_back();
  }

  Tensor forward(const Tensor& pixels, const Tensor& choices) {
    Tensor x = stem(avg_pool2d(pixels, 4));
    for (int64_t i = 0; i < kLayers; ++i) x = layers[i](x, choices[i]);
    return head(x.mean({2, 3}));
  }
};

struct Architecture : Module<Architecture> {
  Tensor logits = register_parameter("logits", {kLayers, kOps}, Init::constant(0));

  /// One-hot rows: a draw in training, and otherwise the likeliest ops.
  Tensor forward(double tau) {
    if (is_training()) return gumbel_softmax(logits, {.tau = tau, .hard = true});
    return one_hot(argmax(logits, 1), kOps);
  }
};

struct Search {
  explicit Search(const Layout& layout)
      : weights(supernet, AdamW({.lr = 2e-2}), recipe, layout),
        odds(architecture, Adam({.lr = 3e-2}), recipe, layout) {}

  std::vector<Checkpoints::NamedEngine> engines() { return {{"weights", weights}, {"odds", odds}}; }
  std::string hash() {
    const std::string of_weights = weights.weights_hash();
    return of_weights + "-" + odds.weights_hash();
  }

  /// One step of `engine`, whose model alone is not frozen.
  StepResult take_turn(Engine& engine, const example::Images& images, double tau) {
    supernet.requires_grad_(&engine == &weights);
    architecture.requires_grad_(&engine == &odds);
    for (const MicroBatch micro : engine.micro_batches()) {
      const auto [pixels, labels] = images.load(micro);
      cross_entropy(supernet(pixels, architecture(tau)), labels).backward();
    }
    return engine.step();
  }

  const Recipe recipe{.global_batch = 48, .micro_batch = 16, .clip = 5};
  Supernet supernet;
  Architecture architecture;
  Engine weights;
  Engine odds;
};

void search(const example::Flags& flags, const Layout& layout) {
  const int64_t steps = example::integer(flags, "--steps", 2);
  const std::string& data = flags.at("--data");
  const example::Images for_weights(data,
                                    {"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin"});
  const example::Images for_odds(data, {"data_batch_4.bin", "data_batch_5.bin"});
  const example::Images for_testing(data, {"test_batch.bin"});

  Search search(layout);
  int64_t bytes_halfway = 0;
  for (int64_t step = 0; step < steps; ++step) {
    if (step == steps / 2) bytes_halfway = memory_stats().now.total;
    const double tau = 4 - 3.0 * static_cast<double>(step) / static_cast<double>(steps);
    example::log("weights", search.take_turn(search.weights, for_weights, tau));
    example::log("architecture", search.take_turn(search.odds, for_odds, tau));
  }
  const int64_t growth = memory_stats().now.total - bytes_halfway;

  // Save, and test what a new supernet at stage 3 loads.
  const bool keeps = !flags.at("--out").empty();
  const auto scratch =
      std::filesystem::temp_directory_path() / ("search-" + std::to_string(getpid()));
  const std::string folder = keeps ? flags.at("--out") : all_gather("naming a folder", scratch)[0];
  Checkpoints saved(folder, search.engines());
  saved.save(steps);
  saved.wait();
  Search loaded({.stage = 3});
  Checkpoints(folder, loaded.engines()).load();
  const std::string hash = loaded.hash();
  if (hash != search.hash()) throw Error("the loaded weights differ from the saved ones");
  if (!keeps && rank() == 0) std::filesystem::remove_all(folder);

  loaded.architecture.eval();
  const double accuracy = loaded.weights.evaluate(for_testing.size(), [&](const MicroBatch& micro) {
    const auto [pixels, labels] = for_testing.load(micro);
    micro.set_weight(static_cast<double>(micro.size));
    return example::accuracy(loaded.supernet(pixels, loaded.architecture(1)), labels);
  });
  for (const int64_t op : argmax(loaded.architecture.logits, 1).to_vector<int64_t>()) {
    if (rank() == 0) std::printf("layer: %s\n", kOpNames[op]);
  }
  const Tensor convolution_odds = softmax(loaded.architecture.logits, 1).slice(1, 2).sum(1);
  example::print_json({{"accuracy", accuracy},
                       {"convolution_odds", max(convolution_odds).item()},
                       {"memory_growth", growth}},
                      hash);
}

int main(int argc, char** argv) {
  return example::run(argc, argv, {{"--steps", "100"}, {"--data", ""}, {"--out", ""}}, search);
}
