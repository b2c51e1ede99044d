#include "lockstep/models/generate.hpp"

#include <algorithm>
#include <cmath>

#include "lockstep/dist/job.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/runtime/random.hpp"
#include "lockstep/zero/engine.hpp"
#include "tests/support/catch.hpp"

namespace lockstep::generate_test {
namespace {

using Tokens = std::vector<Token>;

/// After token t, the tokens t + 1, t + 2 and t (modulo 3) have the probabilities 4/7, 2/7 and 1/7.
class Chain : public LanguageModel {
 public:
  int64_t context() const override { return 2; }

 protected:
  Tensor features(const Tensor& tokens, const Positions&) override {
    std::vector<float> logits(3 * tokens.numel());
    const auto ids = tokens.to_vector<int64_t>();
    for (size_t i = 0; i < ids.size(); ++i) {
      logits[3 * i + (ids[i] + 1) % 3] = std::log(4.0F);
      logits[3 * i + (ids[i] + 2) % 3] = std::log(2.0F);
    }
    return tensor(logits, Shape{1, tokens.numel(), 3});
  }
  Tensor head_weight() const override { return tensor({1, 0, 0, 0, 1, 0, 0, 0, 1}, Shape{3, 3}); }
};

/// How often the text moves on by 0, 1 and 2.
std::vector<double> shares_of_moves(GenerateOptions options) {
  options.max_new_tokens = 3000;
  Chain model;
  std::vector<double> shares(3);
  Token last = 0;
  for (const Token token : generate(model, {last}, options)) {
    shares[(token - last + 3) % 3] += 1.0 / 3000;
    last = token;
  }
  return shares;
}

TEST_CASE("temperature 0 continues greedily, past the context and up to the end token") {
  Chain model;
  CHECK(generate(model, {2, 2, 0}, {.max_new_tokens = 4, .temperature = 0}) == Tokens{1, 2, 0, 1});
  CHECK(generate(model, {0}, {.temperature = 0, .end_token = 0}) == Tokens{1, 2});
  CHECK(generate(model, {1}, {.max_new_tokens = 1, .temperature = 0, .vocab_size = 2}) ==
        Tokens{0});
  CHECK(model.is_training());
  CHECK_THROWS_AS(generate(model, {}), InputError);
}

TEST_CASE("tokens are drawn with the model's probabilities, shaped by temperature and top-k") {
  const std::pair<GenerateOptions, std::vector<double>> cases[] = {
      {{}, {1.0 / 7, 4.0 / 7, 2.0 / 7}},
      {{.temperature = 0.5}, {1.0 / 21, 16.0 / 21, 4.0 / 21}},
      {{.top_k = 2}, {0, 4.0 / 6, 2.0 / 6}}};
  for (const auto& [options, expected] : cases) {
    const std::vector<double> shares = shares_of_moves(options);
    for (int move = 0; move < 3; ++move) CHECK(shares[move] == Approx(expected[move]).margin(0.03));
  }
}

TEST_CASE("the seed alone decides the text, also with dropout and on a sharded model") {
  const auto sample = [](uint64_t seed, int stage) {
    manual_seed(1);
    GPT2 model({.layers = 2, .heads = 2, .width = 8, .context = 4, .vocab = 50, .dropout = 0.5});
    const Engine engine(model, SGD(SGDOptions{}), {}, {.stage = stage});
    return generate(model, {1}, {.max_new_tokens = 12, .temperature = 0.05, .seed = seed});
  };
  const Tokens alone = sample(7, 0);
  CHECK(sample(8, 0) != alone);
  std::vector<Tokens> by_rank(3);
  run_ranks_as_threads({.ranks = 3}, [&] { by_rank[rank()] = sample(7, 3); });
  CHECK(by_rank == std::vector(3, alone));
}

}  // namespace
}  // namespace lockstep::generate_test
