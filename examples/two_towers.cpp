// Contrastive training, as in CLIP. One tower reads an item's caption and one its features, and
// each caption must pick out its own item among all those of the global batch, on whichever rank.
// bench/peer/two_towers.py is the same program in PyTorch.
#include <chrono>

#include "example.hpp"

using namespace lockstep;

constexpr int64_t kWords = 512;
constexpr int64_t kCaption = 8;
constexpr int64_t kFeatures = 256;
constexpr int64_t kEmbedding = 128;
constexpr int64_t kPairs = 16384;
constexpr int64_t kHeldOut = 512;

// An item's features are a noisy sum of the meanings of its caption's words.
struct Pairs {
  Tensor captions = randint(0, kWords, {kPairs + kHeldOut, kCaption});
  Tensor meanings = randn({kWords, kFeatures});
  Tensor noise = randn({kPairs + kHeldOut, kFeatures});
  Tensor features = embedding(captions, meanings).sum(1) + noise;
};

struct TwoTowers : Module<TwoTowers> {
  Embedding& words;
  example::Mlp& text;
  example::Mlp& item;
  Tensor log_scale = register_parameter("log_scale", {}, Init::constant(2.5));

  explicit TwoTowers(int64_t width)
      : words(register_module<Embedding>("words", kWords, width)),
        text(register_module<example::Mlp>("text", std::vector{width, width, width, kEmbedding})),
        item(register_module<example::Mlp>("item",
                                           std::vector{kFeatures, width, width, kEmbedding})) {}

  std::vector<Tensor> forward(const Pairs* pairs, int64_t first, int64_t count) {
    const auto unit = [](const Tensor& x) { return x / norm(x, 2, 1, true); };
    return {unit(text(words(pairs->captions.narrow(0, first, count)).mean(1))),
            unit(item(pairs->features.narrow(0, first, count)))};
  }

  Tensor loss(const std::vector<Tensor>& all) const {
    const Tensor items = all[1].t();
    const Tensor logits = matmul(all[0] * exp(log_scale), items);
    const Tensor own = arange(logits.size(0));
    const Tensor loss_of_items = cross_entropy(logits.t(), own);
    return (cross_entropy(logits, own) + loss_of_items) / 2;
  }
};

void train(const example::Flags& flags, const Layout& layout) {
  const int64_t steps = example::integer(flags, "--steps", 1);
  const int64_t batch = example::integer(flags, "--batch", 4);
  if (kPairs % batch != 0) throw InputError("--batch must be a power of two, up to 16384");
  const Pairs pairs;
  TwoTowers model(example::integer(flags, "--width", 1));
  Engine engine(model, AdamW({.lr = 3e-3}), {.global_batch = batch, .micro_batch = batch / 4},
                layout);

  // For the comparison with PyTorch, which starts from the same weights and data.
  const std::string& twin = flags.at("--twin");
  if (!twin.empty()) {
    StateDict start = state_dict(model);
    start["captions"] = pairs.captions;
    start["features"] = pairs.features;
    save_safetensors(start, twin);
  }

  std::string losses;
  std::string seconds;
  while (engine.steps_taken() < steps) {
    const auto start = std::chrono::steady_clock::now();
    backward_over_global_batch(
        engine,
        [&](const MicroBatch& micro) {
          return model(&pairs, micro.first_sample % kPairs, micro.size);
        },
        [&](const std::vector<Tensor>& all) { return model.loss(all); });
    const StepResult result = engine.step();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    example::log("contrastive", result);
    losses += (result.step > 1 ? ", " : "") + std::to_string(result.loss);
    seconds += (result.step > 1 ? ", " : "") + std::to_string(taken.count());
  }
  if (!twin.empty()) {
    if (rank() == 0)
      std::printf("{\"losses\": [%s], \"seconds\": [%s]}\n", losses.c_str(), seconds.c_str());
    return;
  }

  const NoGrad no_grad;
  const std::vector<Tensor> unseen = model(&pairs, kPairs, kHeldOut);
  const Tensor found = example::accuracy(matmul(unseen[0], unseen[1].t()), arange(kHeldOut));
  example::print_json({{"retrieval_accuracy", found.item()}}, engine.weights_hash());
}

int main(int argc, char** argv) {
  return example::run(argc, argv,
                      {{"--steps", "150"}, {"--batch", "256"}, {"--width", "64"}, {"--twin", ""}},
                      train);
}
