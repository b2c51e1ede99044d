// A model that Lockstep does not have, under the whole command: a GRU that reads digits and writes
// them in reverse.
#include <lockstep/lockstep.hpp>

using namespace lockstep;

constexpr int64_t kDigits = 10;

struct Gru : Module<Gru> {
  Linear& from_input;
  Linear& from_state;

  explicit Gru(int64_t width)
      : from_input(register_module<Linear>("from_input", width, 3 * width)),
        from_state(register_module<Linear>("from_state", width, 3 * width)) {}

  /// [batch, time, width] to the same.
  Tensor forward(const Tensor& x) {
    Tensor state = zeros_like(x.select(1, 0));
    std::vector<Tensor> states;
    for (const Tensor& input : unbind(from_input(x), 1)) {
      const auto a = chunk(input, 3, 1), b = chunk(from_state(state), 3, 1);
      const Tensor keep = sigmoid(a[0] + b[0]);
      state = keep * state + (1 - keep) * tanh(a[2] + sigmoid(a[1] + b[1]) * b[2]);
      states.push_back(state);
    }
    return stack(states, 1);
  }
};

const RegisterKeys keys{
    {"digits.count", KeyKind::recipe, ValueType::integer(1), "3", "In a sample."}};

Task make_task(Config& config) {
  const int64_t width = config.integer("model.width");
  const int64_t count = config.integer("digits.count");
  auto model = std::make_shared<Sequential>();
  model->add<Embedding>(kDigits + 1, width);
  model->add<Gru>(width);
  model->add<Dropout>(config.number("model.dropout"));
  model->add<Linear>(width, kDigits);

  const auto loss = [=](const MicroBatch& micro) {
    const Tensor digits = randint(0, kDigits, {micro.size, count});
    const Tensor logits = (*model)(pad(digits, {0, count}, kDigits)).slice(1, count);
    micro.set_weight(digits.numel());
    return cross_entropy(logits.flatten(0, 1), flip(digits, {1}).flatten());
  };
  return {.model = model, .loss = loss, .validation_loss = loss, .validation_samples = 100};
}

int main(int argc, char** argv) { return run_command(argc, argv, make_task); }
