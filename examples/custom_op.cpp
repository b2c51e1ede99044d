// An op with a kernel of its own, and an optimizer of its own. Neither knows of ranks or shards.
// The network fits a wave, which suits its periodic activation.
#include <cmath>

#include "example.hpp"

using namespace lockstep;

/// The activation x + sin²(a x) / a, for x [rows, width] and a learned frequency a [width].
Tensor snake(const Tensor& x, const Tensor& a) {
  Op op("snake", {x, a});
  if (x.dim() != 2 || a.shape() != Shape{x.size(1)}) {
    op.fail("it needs [rows, width] and [width], not " + to_string(x.shape()) + " and " +
            to_string(a.shape()));
  }
  op.save(x);
  op.save(a);

  Tensor y;
  if (op.device() == Device::cpu && x.dtype() == DType::float32 && a.dtype() == DType::float32) {
    y = empty_like(x);
    // A view of a sharded parameter gathers it.
    const View in = x.contiguous(), frequency = a.contiguous(), out = y;
    for (int64_t i = 0; i < out.numel(); ++i) {
      const float f = frequency.data<float>()[i % out.shape[1]];
      const float wave = std::sin(f * in.data<float>()[i]);
      out.data<float>()[i] = in.data<float>()[i] + wave * wave / f;
    }
  } else {
    y = x + square(sin(a * x)) / a;
  }

  // A rule made of ops can be differentiated again. The gradient of `a` is summed over the rows.
  return op.finish(y, [](Backward& b) {
    const Tensor x = b.saved(0), a = b.saved(1);
    const Tensor slope = sin(2 * a * x);
    b.set_grad(0, b.grad() * (1 + slope));
    if (!b.needs_grad(1)) return;
    const Tensor ripple = square(sin(a * x)) / a;
    b.set_grad(1, b.grad() * (x * slope - ripple) / a);
  });
}

struct Snake : Module<Snake> {
  explicit Snake(int64_t width)
      : frequency(register_parameter("frequency", {width}, Init::uniform(2, 4))) {}
  Tensor forward(const Tensor& x) { return snake(x, frequency); }

  Tensor frequency;
};

/// Lion: steps of one size, against the sign of the momentum. An engine calls it on shards.
struct Lion : UpdateRule {
  std::vector<std::string> state_names() const override { return {"momentum"}; }

  void apply(const Update& update) const override {
    const Tensor gradient = update.gradient();
    const Tensor& momentum = update.state[0];
    const Tensor fresh = 0.1 * gradient;
    update.weights.sub_(sign(0.9 * momentum + fresh), update.lr);
    momentum.mul_(0.95).add_(gradient, 0.05);
  }
};

void train(const example::Flags& flags, const Layout& layout) {
  const CheckedFunction checked = [](const auto& in) { return snake(in[0], in[1]); };
  const std::vector<Tensor> inputs = {randn({2, 3}).requires_grad_(),
                                      (rand({3}) + 1).requires_grad_()};
  gradcheck(checked, inputs);
  gradgradcheck(checked, inputs);

  const int64_t steps = example::integer(flags, "--steps", 1);
  Sequential model;
  model.add<Linear>(1, 32);
  model.add<Snake>(32);
  model.add<Linear>(32, 1);
  Engine engine(model, Optimizer(std::make_shared<Lion>(), 1e-2),
                {.global_batch = 96, .micro_batch = 32, .schedule = cosine_schedule({steps})},
                layout);
  const auto loss = [&](const MicroBatch& micro) {
    const Tensor x = rand({micro.size, 1}) * 6 - 3;
    const Tensor target = sin(4 * x);
    return mse_loss(model(x), target);
  };

  const double before = engine.evaluate(960, loss);
  while (engine.steps_taken() < steps) {
    for (const MicroBatch micro : engine.micro_batches()) loss(micro).backward();
    example::log("wave", engine.step());
  }
  const double after = engine.evaluate(960, loss);
  example::print_json({{"loss_before", before}, {"loss_after", after}}, engine.weights_hash());
}

int main(int argc, char** argv) { return example::run(argc, argv, {{"--steps", "200"}}, train); }
