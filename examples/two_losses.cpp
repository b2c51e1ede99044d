// Two losses on one graph. A shared trunk feeds a head that measures a point's distance from the
// origin and a head that names its quadrant. Each loss has its own backward pass, under every
// stage.
#include "example.hpp"

using namespace lockstep;

struct TwoHeads : Module<TwoHeads> {
  example::Mlp& trunk = register_module<example::Mlp>("trunk", std::vector<int64_t>{2, 64, 64});
  Linear& distance = register_module<Linear>("distance", 64, 1);
  Linear& quadrant = register_module<Linear>("quadrant", 64, 4);

  std::pair<Tensor, Tensor> forward(const Tensor& points) {
    const Tensor features = silu(trunk(points));
    return {distance(features).squeeze(1), quadrant(features)};
  }
};

// Inside a micro-batch, random numbers follow the sample's number, whichever rank draws them.
struct Samples {
  explicit Samples(const MicroBatch& micro) : points(randn({micro.size, 2})) {}

  Tensor points;
  Tensor distance = norm(points, 2, 1);
  Tensor is_above = points.select(1, 1) > 0;
  Tensor quadrant = (points.select(1, 0) > 0) * 2 + is_above;
};

void train(const example::Flags& flags, const Layout& layout) {
  const int64_t steps = example::integer(flags, "--steps", 1);
  TwoHeads model;
  Engine engine(model, AdamW({.lr = 1e-2}),
                {.global_batch = 96, .micro_batch = 32, .schedule = cosine_schedule({steps})},
                layout);

  while (engine.steps_taken() < steps) {
    for (const MicroBatch micro : engine.micro_batches()) {
      const Samples samples(micro);
      const auto [distance, quadrant] = model(samples.points);
      mse_loss(distance, samples.distance).backward({.retain_graph = true});
      cross_entropy(quadrant, samples.quadrant).backward();
    }
    example::log("both losses", engine.step());
  }

  const double error = engine.evaluate(960, [&](const MicroBatch& micro) {
    const Samples samples(micro);
    return l1_loss(model(samples.points).first, samples.distance);
  });
  const double accuracy = engine.evaluate(960, [&](const MicroBatch& micro) {
    const Samples samples(micro);
    return example::accuracy(model(samples.points).second, samples.quadrant);
  });
  example::print_json({{"distance_error", error}, {"accuracy", accuracy}}, engine.weights_hash());
}

int main(int argc, char** argv) { return example::run(argc, argv, {{"--steps", "200"}}, train); }
