// A GAN with an engine for each network. The generator learns to make points on a parabola. A
// penalty on the discriminator's slope, which takes a second derivative, keeps the game stable.
#include "example.hpp"

using namespace lockstep;

constexpr int64_t kNoise = 4;
constexpr double kPenalty = 0.05;

Tensor real_points(int64_t count) {
  const Tensor x = rand({count}) * 3 - 1.5;
  const Tensor noise = 0.05 * randn({count, 2});
  return stack({x, square(x) - 1}, 1) + noise;
}

/// The mean squared gradient of the scores by the points. It can itself be differentiated.
Tensor squared_slope(const Tensor& scores, const Tensor& points) {
  return square(grad(scores.sum(), points, {.create_graph = true})).sum(1).mean();
}

void train(const example::Flags& flags, const Layout& layout) {
  const int64_t steps = example::integer(flags, "--steps", 1);
  example::Mlp generator({kNoise, 48, 48, 2});
  example::Mlp discriminator({2, 48, 48, 1});
  const Recipe recipe{.global_batch = 96, .micro_batch = 32, .schedule = linear_schedule({steps})};
  Engine generating(generator, Adam({.lr = 5e-3, .betas = {0.5, 0.99}}), recipe, layout);
  Engine judging(discriminator, Adam({.lr = 2e-2, .betas = {0.5, 0.99}}), recipe, layout);
  const auto fake_points = [&](int64_t count) { return generator(randn({count, kNoise})); };

  while (generating.steps_taken() < steps) {
    discriminator.requires_grad_(true);
    for (const MicroBatch micro : judging.micro_batches()) {
      const Tensor real = real_points(micro.size).requires_grad_();
      const Tensor real_scores = discriminator(real);
      const Tensor fake_scores = discriminator(fake_points(micro.size).detach());
      const Tensor fake_loss = softplus(fake_scores).mean();
      const Tensor loss = softplus(-real_scores).mean() + fake_loss;
      (loss + kPenalty * squared_slope(real_scores, real)).backward();
    }
    example::log("discriminator", judging.step());

    // Frozen, the discriminator passes the gradient on and keeps none.
    discriminator.requires_grad_(false);
    for (const MicroBatch micro : generating.micro_batches()) {
      softplus(-discriminator(fake_points(micro.size))).mean().backward();
    }
    example::log("generator", generating.step());
  }

  const double off_curve = generating.evaluate(960, [&](const MicroBatch& micro) {
    const Tensor points = fake_points(micro.size);
    const Tensor on_curve = square(points.select(1, 0)) - 1;
    return l1_loss(points.select(1, 1), on_curve);
  });
  // The real points give 0.87, and a generator that has collapsed to one point gives 0.
  const double spread = generating.evaluate(
      960, [&](const MicroBatch& micro) { return stddev(fake_points(micro.size).select(1, 0)); });
  example::print_json({{"off_curve", off_curve}, {"spread", spread}},
                      generating.weights_hash() + "-" + judging.weights_hash());
}

int main(int argc, char** argv) { return example::run(argc, argv, {{"--steps", "400"}}, train); }
