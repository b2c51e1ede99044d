// A small U-Net learns to take the noise out of 32 × 32 images, and an average of its weights draws
// new ones into the picture `--out`. `--data` is a folder of PNG and JPEG files; without it, the
// images are coloured discs. Its twin in PyTorch is bench/peer/diffusion.py.
#include <numbers>

#include "record.hpp"

using namespace lockstep;

constexpr int64_t kSide = 32;
constexpr int64_t kTimeWidth = 64;
constexpr int64_t kGroups = 8;
const Conv2dOptions kSameSize{.padding = 1};

struct ResidualBlock : Module<ResidualBlock> {
  const int64_t inputs, outputs;
  GroupNorm& norm1 = register_module<GroupNorm>("norm1", kGroups, inputs);
  Conv2d& conv1 = register_module<Conv2d>("conv1", inputs, outputs, 3, kSameSize);
  Linear& from_time = register_module<Linear>("from_time", kTimeWidth, outputs);
  GroupNorm& norm2 = register_module<GroupNorm>("norm2", kGroups, outputs);
  Conv2d& conv2 = register_module<Conv2d>("conv2", outputs, outputs, 3, kSameSize);
  Conv2d* skip = inputs == outputs ? nullptr : &register_module<Conv2d>("skip", inputs, outputs, 1);

  ResidualBlock(int64_t inputs, int64_t outputs) : inputs(inputs), outputs(outputs) {}

  Tensor forward(const Tensor& x, const Tensor& time) {
    Tensor y = conv1(silu(norm1(x)));
    y = y + from_time(time).view({-1, outputs, 1, 1});
    y = conv2(silu(norm2(y)));
    return y + (skip != nullptr ? (*skip)(x) : x);
  }
};

/// Predicts the noise in images. `times` runs from 0, for clean ones, to 1, for pure noise.
struct UNet : Module<UNet> {
  const int64_t width;
  Linear& clock = register_module<Linear>("clock", kTimeWidth, kTimeWidth);
  Conv2d& stem = register_module<Conv2d>("stem", 3, width, 3, kSameSize);
  ModuleList<ResidualBlock>& down = register_module<ModuleList<ResidualBlock>>("down");
  GroupNorm& middle_norm = register_module<GroupNorm>("middle_norm", kGroups, 2 * width);
  MultiheadAttention& middle = register_module<MultiheadAttention>(
      "middle", 2 * width, 2, MultiheadAttentionOptions{.batch_first = true});
  ModuleList<ResidualBlock>& up = register_module<ModuleList<ResidualBlock>>("up");
  GroupNorm& head_norm = register_module<GroupNorm>("head_norm", kGroups, width);
  Conv2d& head = register_module<Conv2d>("head", width, 3, 3, kSameSize);

  explicit UNet(int64_t width) : width(width) {
    for (const auto& [in, out] : {std::pair{1, 1}, {1, 2}, {2, 2}})
      down.emplace_back(in * width, out * width);
    for (const auto& [in, out] : {std::pair{4, 2}, {4, 1}, {2, 1}})
      up.emplace_back(in * width, out * width);
  }

  Tensor forward(const Tensor& images, const Tensor& times) {
    const Tensor angles = einsum("b,f->bf", {times, exp(arange(kTimeWidth / 2) * 0.15)});
    const Tensor time = silu(clock(cat({sin(angles), cos(angles)}, 1)));
    Tensor x = stem(images);
    std::vector<Tensor> skips;
    for (ResidualBlock& block : down) {
      x = block(skips.empty() ? x : avg_pool2d(x, 2), time);
      skips.push_back(x);
    }
    x = x + middle(middle_norm(x).flatten(2).transpose(1, 2)).transpose(1, 2).reshape(x.shape());
    for (ResidualBlock& block : up) {
      if (x.size(2) < skips.back().size(2)) x = interpolate(x, {.scale_factor = {2}});
      x = block(cat({x, skips.back()}, 1), time);
      skips.pop_back();
    }
    return head(silu(head_norm(x)));
  }
};

/// At time t, an image is cos(angle) × clean + sin(angle) × noise.
Tensor angle_at(const Tensor& times) {
  return (times * (0.48 * std::numbers::pi)).view({-1, 1, 1, 1});
}

/// [samples, 3, kSide, kSide], from -1 to 1.
Tensor clean_images(const MicroBatch& micro, const std::vector<std::string>& files) {
  if (files.empty()) {
    const Tensor centres = rand({2, micro.size, 1, 1, 1}) * 16 + 8;
    const Tensor down = square(arange(kSide).view({-1, 1}) - centres[1]);
    const Tensor distance = sqrt(square(arange(kSide) - centres[0]) + down);
    const Tensor colours = rand({micro.size, 3, 1, 1}) + 1;
    return sigmoid(2 * (7 - distance)) * colours - 1;
  }
  std::vector<Tensor> images;
  for (const int64_t file : shuffled_indices(micro, std::ssize(files))) {
    const Tensor image = read_image(files[file]).unsqueeze(0) / 127.5 - 1;
    images.push_back(
        interpolate(image, {.size = {kSide}, .mode = Interpolation::bilinear, .antialias = true}));
  }
  return cat(images);
}

/// Eight images side by side, by DDIM.
Tensor draw(UNet& model) {
  constexpr int kSteps = 20;
  const NoGrad no_grad;
  Tensor x = randn({8, 3, kSide, kSide});
  for (int step = kSteps; step > 0; --step) {
    const Tensor times = full({8}, 1.0 * step / kSteps);
    const Tensor now = angle_at(times), next = angle_at(times - 1.0 / kSteps);
    const Tensor signal_now = cos(now), noise_now = sin(now), noise_next = sin(next);
    const Tensor clean = clamp((x - noise_now * model(x, times)) / signal_now, -1, 1);
    const Tensor noise = noise_next * (x - signal_now * clean) / noise_now;
    x = cos(next) * clean + noise;
  }
  return round(cat(unbind(x), 2) * 127.5 + 127.5).to(DType::uint8);
}

void train(const example::Flags& flags, const Layout& layout) {
  const std::string& folder = flags.at("--data");
  const auto files = folder.empty() ? std::vector<std::string>() : list_files({folder});
  if (files.empty() != folder.empty()) throw InputError(folder + " holds no images");
  UNet model(example::integer(flags, "--width", kGroups));
  example::Record record(flags.at("--record"), model);
  const Recipe recipe{.global_batch = example::integer(flags, "--batch", 2),
                      .micro_batch = example::integer(flags, "--batch", 2) / 2};
  Engine engine(model,
                with_weight_average(AdamW({.lr = 2e-3, .weight_decay = 0.01}), {.decay = 0.9}),
                recipe, layout);

  const auto loss_of = [&](const MicroBatch& micro) {
    const Tensor clean = clean_images(micro, files);
    const Tensor times = rand({micro.size});
    const Tensor noise = randn_like(clean);
    const Tensor added = sin(angle_at(times)) * noise;
    const Tensor noisy = cos(angle_at(times)) * clean + added;
    if (model.is_training())
      record.keep(micro, {{"noisy", noisy}, {"times", times}, {"noise", noise}});
    return mse_loss(model(noisy, times), noise);
  };
  while (engine.steps_taken() < example::integer(flags, "--steps", 1)) {
    for (const MicroBatch micro : engine.micro_batches()) loss_of(micro).backward();
    const StepResult result = engine.step();
    record.end_step(result);
    example::log("diffusion", result);
  }
  record.save();

  std::map<std::string, double> losses{{"loss", engine.evaluate(recipe.global_batch, loss_of)}};
  use_averaged_weights(engine, [&] {
    losses["averaged_loss"] = engine.evaluate(recipe.global_batch, loss_of);
    if (flags.at("--out").empty()) return;
    const Tensor picture = draw(model);
    if (rank() == 0) write_image(flags.at("--out"), picture);
  });
  example::print_json(losses, engine.weights_hash());
}

int main(int argc, char** argv) {
  const example::Flags flags{{"--steps", "300"}, {"--width", "32"}, {"--batch", "32"},
                             {"--data", ""},     {"--out", ""},     {"--record", ""}};
  return example::run(argc, argv, flags, train);
}
