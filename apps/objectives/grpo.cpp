// Reinforcement learning: each micro-batch draws a group of completions for each of its prompts,
// and moves towards those that are rewarded more than their group.
#include <algorithm>
#include <utility>

#include "apps/objectives/common.hpp"
#include "apps/objectives/grpo_loss.hpp"
#include "apps/objectives/reference.hpp"
#include "apps/objectives/rewards.hpp"
#include "lockstep/autograd/metric.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/models/sampler.hpp"
#include "lockstep/models/scoring.hpp"
#include "models/formats/token_tables.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/json.hpp"

namespace lockstep::apps {
namespace {

const RegisterKeys grpo_keys{
    {"objective.group", KeyKind::recipe, ValueType::integer(2, 4096), "8",
     "For grpo: the completions that are drawn for each prompt."},
    {"objective.max_new_tokens", KeyKind::recipe, ValueType::integer(1, 1'000'000), "256",
     "For grpo: the most tokens in a completion."},
};

/// An example's text is all that the reward needs of the row.
std::string text_of_request(const RewardRequest& request) {
  return fmt::format("[{},{},{},{}]", json_string(request.input.prompt),
                     json_string(request.input.row), json_string(request.answer),
                     request.has_messages);
}

RewardRequest request_of(const Example& example) {
  const nlohmann::json parts = parse_json(example.text, "the token cache");
  return {{.prompt = parts.at(0), .row = parts.at(1)}, parts.at(3), parts.at(2)};
}

/// Completions, group by group.
struct Rollout {
  std::vector<Completion> completions;
  std::vector<RewardRequest> requests;
  std::vector<double> rewards;
};

class Grpo : public RowObjective {
 public:
  explicit Grpo(Config& config)
      : sampling_{.max_new_tokens = config.integer("objective.max_new_tokens"),
                  .temperature = read_temperature(config),
                  .group = config.integer("objective.group"),
                  .seed = config.integer("seed"),
                  .log_probabilities = true},
        beta_(read_beta(config, 0)),
        reward_(make_reward(config)) {
    if (config.is("zero.static_graph", "true"))
      config.reject("zero.static_graph", "the length of sampling varies. Set it to auto.");
  }

  std::string main_column() const override { return "prompt"; }
  std::string cache_key() const override {
    return fmt::format("grpo {} {}", sampling_.max_new_tokens, reward_->needs_answer());
  }

  Example encode(DataRow& row) const override {
    Document prompt = row.prompt();
    RewardRequest request{{.prompt = row.text("prompt"), .row = row.json()}};
    request.has_messages = row.has_messages("prompt");
    if (request.has_messages)  // a table's cell may spread them over lines
      request.input.prompt = nlohmann::ordered_json::parse(request.input.prompt).dump();
    if (reward_->needs_answer()) request.answer = row.text("answer");
    if (std::ssize(prompt.tokens) + sampling_.max_new_tokens > row.context() + 1) {
      row.warn("a prompt is left out, since with objective.max_new_tokens it passes model.context");
      return {};
    }
    return {{std::move(prompt)}, text_of_request(request)};
  }

  void set_up(ObjectiveSetup& setup) override {
    policy_ = setup.model;
    tokenizer_ = setup.tokenizer;
    sampling_.tokenizer = tokenizer_.get();
    sampling_.end_tokens = stop_tokens_of(*policy_);
    sampling_.end_tokens.insert(sampling_.end_tokens.end(), setup.end_tokens.begin(),
                                setup.end_tokens.end());
    if (beta_ > 0 && reference_.emplace(setup).is_cached())
      setup.config.reject("objective.reference",
                          "grpo's completions are new at each step. Use auto.");
    leave_out_balancing_loss(setup);
    setup.task.static_graph = false;
    setup.task.tokens_metric = kTokensMetric;
    setup.task.take_completions = [this] { return std::exchange(logged_, ""); };
  }

  Tensor loss(const MicroBatch& micro, const std::vector<Example>& prompts) override {
    const int64_t group = sampling_.group;
    const Rollout rollout = roll_out(micro, prompts, sampling_);
    if (micro.index == 0 && !is_plan()) log_first_group(micro.step + 1, rollout);
    double deviations = 0;
    for (size_t first = 0; first < rollout.rewards.size(); first += group)
      deviations += statistics_of(std::span(rollout.rewards).subspan(first, group)).deviation;
    record_number("reward_std", deviations / static_cast<double>(prompts.size()));

    const std::vector<double> all_advantages = advantages_of(rollout.rewards, group);
    std::vector<Document> documents;
    std::vector<double> advantages;
    std::vector<const Completion*> scored;
    for (size_t i = 0; i < all_advantages.size(); ++i) {
      // Those without an advantage have no gradient, but a micro-batch needs one for its graph.
      const bool is_last_chance = scored.empty() && i + 1 == all_advantages.size();
      if (all_advantages[i] == 0 && !reference_ && !is_last_chance) continue;
      scored.push_back(&rollout.completions[i]);
      advantages.push_back(all_advantages[i]);
      documents.emplace_back(prompts[i / group].documents[0]).append(scored.back()->tokens, true);
    }
    const Tensor baseline =
        reference_ ? reference_->log_probs(documents, sampling_.temperature) : Tensor();
    const Tensor log_probs = target_log_probs(*policy_, documents, sampling_.temperature);
    record_sampler_gap(log_probs.detach(), scored);
    const auto [loss, kl] = grpo_loss(log_probs, baseline, documents, advantages, beta_);
    const auto count = static_cast<double>(all_advantages.size());
    if (kl.defined()) record_metric("kl", kl / count);
    return loss / count;
  }

  /// Minus the reward of each prompt's likeliest completion, so that lower is better here too.
  Tensor validation_loss(const MicroBatch& micro, const std::vector<Example>& prompts) override {
    SamplingOptions greedy = sampling_;
    greedy.temperature = 0;
    greedy.group = 1;
    greedy.log_probabilities = false;
    return full({}, 0 - statistics_of(roll_out(micro, prompts, greedy).rewards).mean);
  }

 private:
  static bool is_plan() { return default_device() == Device::meta; }

  Rollout roll_out(const MicroBatch& micro, const std::vector<Example>& prompts,
                   SamplingOptions options) {
    std::vector<std::vector<Token>> starts;
    starts.reserve(prompts.size());
    for (const Example& prompt : prompts) starts.push_back(prompt.documents[0].tokens);
    options.step = micro.step;
    options.first_prompt = micro.first_sample;
    options.batch_size = std::ssize(prompts) * options.group;
    Rollout rollout{generate_batch(*policy_, starts, options)};

    int64_t tokens = 0;
    for (size_t i = 0; i < rollout.completions.size(); ++i) {
      Completion& completion = rollout.completions[i];
      tokens += std::ssize(completion.tokens);
      if (is_plan()) {  // the most work: none is like another, and each has an advantage
        completion.tokens[0] = static_cast<Token>(i);
        rollout.rewards.push_back(i % options.group == 0 ? 1 : 0);
      } else {
        rollout.requests.emplace_back(request_of(prompts[i / options.group])).input.completion =
            completion.text;
      }
    }
    if (!is_plan()) rollout.rewards = reward_->score(rollout.requests);
    record_number("reward", statistics_of(rollout.rewards).mean);
    record_number("length",
                  static_cast<double>(tokens) / static_cast<double>(rollout.rewards.size()));
    record_tokens(tokens, prompts.size());
    return rollout;
  }

  static void record_sampler_gap(const Tensor& log_probs,
                                 const std::vector<const Completion*>& completions) {
    std::vector<float> drawn;
    for (const Completion* completion : completions) {
      const size_t end = drawn.size() + log_probs.size(1);
      drawn.insert(drawn.end(), completion->log_probabilities.begin(),
                   completion->log_probabilities.end());
      drawn.resize(end);
    }
    record_metric("sampler_gap", max(abs(log_probs - tensor(drawn, log_probs.shape()))));
  }

  void log_first_group(int64_t step, const Rollout& rollout) {
    for (int64_t i = 0; i < sampling_.group; ++i) {
      logged_ += fmt::format("{{\"step\":{},{},\"reward\":{}}}\n", step,
                             json_members(rollout.requests[i]), rollout.rewards[i]);
    }
  }

  SamplingOptions sampling_;
  double beta_;
  std::unique_ptr<Reward> reward_;
  std::shared_ptr<LanguageModel> policy_;
  std::shared_ptr<Tokenizer> tokenizer_;
  std::optional<Reference> reference_;
  std::string logged_;  // on rank 0, which has each step's first micro-batch
};

const RegisterObjective grpo("grpo", [](Config& config) { return std::make_shared<Grpo>(config); });

}  // namespace
}  // namespace lockstep::apps
