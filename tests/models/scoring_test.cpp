// Shared starts and chunks of logits, against one document at a time with all its logits.
#include "lockstep/models/scoring.hpp"

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/autograd/ops/softmax.hpp"
#include "lockstep/models/pretrained.hpp"
#include "lockstep/runtime/memory.hpp"
#include "lockstep/runtime/random.hpp"
#include "runtime/philox.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::scoring_test {
namespace {

constexpr int64_t kLargeVocab = 40'000;  // which leaves some 13 rows to a chunk

std::shared_ptr<LanguageModel> small_model(const std::string& type, int64_t vocab, uint64_t seed) {
  manual_seed(seed);
  const auto model = model_from_shape({.type = type,
                                       .layers = type == "qwen3_5_text" ? 4 : 1,
                                       .heads = 2,
                                       .width = 16,
                                       .context = 300,
                                       .vocab = vocab});
  for (const Tensor& parameter : model->parameters()) initialize(parameter, Init::normal(0, 0.3));
  return model;
}

/// The loss, and then the gradients, which are cleared.
Tensors loss_and_gradients(const Tensor& loss, LanguageModel& model) {
  loss.backward();
  Tensors results{loss.detach()};
  for (const Tensor& parameter : model.parameters())
    results.push_back(parameter.grad().defined() ? parameter.grad() : zeros_like(parameter));
  model.zero_grad();
  return results;
}

void check_all_close(const Tensors& actual, const Tensors& expected) {
  for (size_t i = 0; i < actual.size(); ++i) {
    CAPTURE(i);
    check_close(actual[i], expected[i], {1e-3, 1e-4});
  }
}

TokenBatch random_batch(int64_t time) {
  std::vector<int64_t> tokens;
  for (int64_t i = 0; i <= time; ++i)
    tokens.push_back(static_cast<int64_t>(mix(1, i) % kLargeVocab));
  std::vector<int64_t> targets(tokens.begin() + 1, tokens.end());
  targets[2] = TokenBatch::kNoTarget;
  tokens.pop_back();
  return {index_tensor(tokens, {1, time}), index_tensor(targets, {1, time})};
}

TEST_CASE("log-probabilities and their gradients are those of each document alone") {
  const std::string type =
      GENERATE("llama", "gpt2", "gpt_neox", "gemma2", "mixtral", "qwen3_5_text");
  CAPTURE(type);
  const auto model = small_model(type, type == "gemma2" ? kLargeVocab : 8, 1);
  // Of two tokens, so that starts are often shared.
  std::vector<Document> documents(7);
  for (uint64_t i = 0; i < documents.size(); ++i) {
    for (uint64_t j = 0; j < 2 + mix(2, i) % 12; ++j)
      documents[i].append(std::vector{static_cast<Token>(2 + mix(i, j) % 2)},
                          j > 0 && mix(j, i) % 4 > 0);
  }
  const Tensor log_probs = target_log_probs(*model, documents, 0.7);
  const Tensor weights = random_tensor(log_probs.shape(), 3);
  Tensor expected = zeros({});
  for (int64_t i = 0; i < std::ssize(documents); ++i) {
    const auto& [tokens, is_target] = documents[i];
    const Tensor all = log_softmax(
        (*model)(index_tensor({tokens.begin(), tokens.end()}).unsqueeze(0))[0] / 0.7, 1);
    for (int64_t j = 1, count = 0; j < std::ssize(tokens); ++j) {
      if (is_target[j]) expected = expected + all[j - 1][tokens[j]] * weights[i][count++];
    }
  }
  const Tensors actual = loss_and_gradients((log_probs * weights).sum(), *model);
  check_all_close(actual, loss_and_gradients(expected, *model));
  CHECK(same_bits(last_features(*model, documents)[3], last_features(*model, {documents[3]})[0]));
  CHECK_THROWS_WITH(target_log_probs(*model, {{{1, 2}, {true, true}}}), mentions("first token"));
}

TEST_CASE("distillation in chunks is that of whole logits, over the tokens that both models have") {
  const auto student = small_model("llama", kLargeVocab + 8, 1);
  const auto teacher = small_model("granite", kLargeVocab, 2);
  const TokenBatch batch = random_batch(20);
  const Tensor logits = (*student)(batch.inputs)[0];
  const Tensor wanted = softmax((*teacher)(batch.inputs)[0].detach() / 3, 1);
  const Tensor by_row =
      kl_div(log_softmax(logits.narrow(1, 0, kLargeVocab) / 3, 1), wanted, {Reduction::none})
          .sum(1);
  const Tensor kl = (by_row.sum() - by_row[2]) / 19;
  const Tensors expected = loss_and_gradients(
      kl * (0.25 * 9) + cross_entropy(logits, batch.targets[0]) * 0.75, *student);
  const DistillationLoss actual = distillation_loss(*student, *teacher, batch, {3, 0.25});
  check_close(actual.kl, kl.detach(), {1e-4, 1e-6});
  check_all_close(loss_and_gradients(actual.loss, *student), expected);
}

TEST_CASE("neither model's logits are whole in memory") {
  constexpr int64_t kTime = 300;
  const auto student = small_model("llama", kLargeVocab, 1);
  const auto teacher = small_model("llama", kLargeVocab, 2);
  const int64_t before = memory_stats().now.total;
  reset_peak_memory();
  distillation_loss(*student, *teacher, random_batch(kTime)).loss.backward();
  CHECK(memory_stats().at_peak.total - before < kTime * kLargeVocab * 4 * 2 / 3);
}

}  // namespace
}  // namespace lockstep::testing::scoring_test
