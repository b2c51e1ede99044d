#include <cmath>

#include "apps/objectives/grpo_loss.hpp"
#include "apps/objectives/rewards.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/models/pretrained.hpp"
#include "lockstep/models/scoring.hpp"
#include "tests/apps/objective_runs.hpp"

namespace lockstep::testing::grpo_test {
namespace {

using Runs = ObjectiveRuns;
using Text = std::string;

const Text kSampling = "objective=grpo objective.group=4 objective.max_new_tokens=6 ";

const RegisterReward bytes("bytes", [](const RewardInput& input) {
  return static_cast<double>(input.completion.size());
});
const RegisterReward tenth("tenth", [](const RewardInput&) { return 0.1; });
const RegisterReward broken("broken", [](const RewardInput&) { return NAN; });

TEST_CASE_METHOD(Runs, "GRPO's loss and gradient on given completions are PyTorch's") {
  const nlohmann::json expected = from_pytorch("grpo");
  std::vector<Document> completions;
  for (const nlohmann::json& texts : expected.at("completions")) {
    Document& completion = completions.emplace_back();
    completion.append(byte_tokenizer()->encode(texts.at(0).get<Text>()), false);
    completion.append(byte_tokenizer()->encode(texts.at(1).get<Text>()), true);
    completion.append(std::vector<Token>{256}, true);
  }
  const auto policy = load_pretrained(path() / "student");
  const Tensor reference =
      target_log_probs(*load_pretrained(path() / "teacher"), completions, 0.8).detach();
  const auto advantages = apps::advantages_of(expected.at("rewards").get<std::vector<double>>(), 3);
  const Tensor loss = apps::grpo_loss(target_log_probs(*policy, completions, 0.8), reference,
                                      completions, advantages, 0.3)
                          .loss /
                      6;
  loss.backward();
  CHECK(loss.item() == Approx(expected.at("loss").get<double>()).margin(1e-5));
  for (const auto& [name, parameter] : policy->named_parameters()) {
    double product = 0;
    double squares = 0;
    int index = 0;
    for (const double value : parameter.grad().to_vector()) {
      product += value * (index++ % 7 - 3);
      squares += value * value;
    }
    CAPTURE(name);
    CHECK(product == Approx(expected.at("gradients").at(name).at(0).get<double>()).margin(2e-5));
    CHECK(std::sqrt(squares) ==
          Approx(expected.at("gradients").at(name).at(1).get<double>()).margin(2e-5));
  }
}

TEST_CASE_METHOD(Runs,
                 "GRPO raises the reward, and trains on the very probabilities that it drew by") {
  const Text precision = GENERATE("fp32", "bf16");
  train("run",
        kSampling +
            "objective.reward=pattern objective.pattern=^[a-z] objective.group=16 "
            "objective.max_new_tokens=3 "
            "objective.temperature=0.9 optimizer.type=adamw optimizer.lr=0.02 steps=20 precision=" +
            precision);
  const auto steps = metrics("run");
  CHECK(steps.front().at("reward") < 0.3);
  CHECK(steps.back().at("reward") > 0.7);
  for (const nlohmann::json& step : steps) CHECK(step.at("sampler_gap") == 0);
}

TEST_CASE_METHOD(Runs, "the metrics are those of the logged completions") {
  train("run", kSampling + "objective.reward=bytes batch.global=1 batch.micro=1 steps=2");
  const auto logged = parse_lines(read("run/completions.jsonl"));
  REQUIRE(logged.size() == 8);
  double sum = 0;
  double squares = 0;
  for (size_t i = 4; i < 8; ++i) {
    CHECK(logged[i].at("step") == 2);
    CHECK(logged[i].at("prompt") == parse_lines(read("rows.jsonl"))[1].at("prompt"));
    const auto reward = static_cast<double>(logged[i].at("completion").get<Text>().size());
    CHECK(logged[i].at("reward") == reward);
    sum += reward;
    squares += reward * reward;
  }
  CHECK(metrics("run")[1].at("reward") == sum / 4);
  CHECK(metrics("run")[1].at("reward_std").get<double>() ==
        Approx(std::sqrt((squares - sum * sum / 4) / 3)));
}

TEST_CASE_METHOD(Runs, "equal rewards change nothing, and one that is no number ends the run") {
  train("run", kSampling + "objective.reward=tenth objective.group=3 steps=2");
  for (const nlohmann::json& step : metrics("run")) {
    CHECK(step.at("grad_norm") == 0);
    CHECK(step.at("reward_std") == 0);
    CHECK_FALSE(step.contains("skipped"));
  }
  CHECK_THROWS_WITH(train("other", kSampling + "objective.reward=broken"),
                    mentions("the reward broken gave nan"));
}

TEST_CASE_METHOD(Runs, "the built-in rewards find an answer") {
  const auto reward = [&](const Text& keys, const Text& completion, const Text& answer) {
    return apps::make_reward(config_with(keys))
        ->score({{{.completion = completion}, false, answer}})
        .at(0);
  };
  CHECK(reward("objective.reward=exact", " 12.0\n", "12") == 1);
  CHECK(reward("objective.reward=exact", "12 or 13", "12") == 0);
  CHECK(reward("objective.reward=exact", "90071992547409931", "90071992547409932") == 0);
  CHECK(reward("objective.reward=exact objective.pattern=is:(\\w+)", "it is:Rom, is:Oslo", "Rom") ==
        1);
  CHECK(reward("objective.reward=exact objective.pattern=is:(\\w+)", "Rom", "Rom") == 0);
  CHECK(reward("objective.reward=pattern objective.pattern=^é+$", "éé", "") == 1);
  CHECK(reward("objective.reward=pattern objective.pattern=^é+$", "é.", "") == 0);
}

TEST_CASE_METHOD(Runs, "a reward program gets completions as JSON, however many and long") {
  write("sizes.sh",
        "while read -r line; do printf '%s\\n' \"$line\" >>\"$1\"; printf ' %s\\r\\n' ${#line}; "
        "done");
  const auto program = apps::make_reward(
      config_with("objective.reward=[sh,@sizes.sh," + path().string() + "/seen]"));
  const Text awkward = "\"$(touch x)\"\n\\";
  const std::vector<apps::RewardRequest> requests{
      {{R"([{"role":"user"}])", awkward, R"({"id":1})"}, true}, {{"b", Text(70'000, 'c'), "{}"}}};
  const std::vector<double> rewards = program->score(requests);
  CHECK(rewards.at(1) == 70'039);
  CHECK(program->score({requests[0]}).at(0) == rewards.at(0));
  const nlohmann::json seen = parse_lines(read("seen")).at(0);
  CHECK(seen.at("completion") == awkward);
  CHECK(seen.at("prompt").at(0).at("role") == "user");
  CHECK(seen.at("row").at("id") == 1);
}

TEST_CASE_METHOD(Runs,
                 "a reward program that fails ends the run, which resumes once it is mended") {
  const Text keys = kSampling + "objective.reward=[sh,@reward.sh] steps=3 checkpoint.every=1 ";
  const auto answer_until = [&](int count, const Text& failure) {
    write("reward.sh",
          "n=0; while read -r line; do n=$((n + 1)); if [ $n = " + std::to_string(count) +
              " ]; then " + failure + "; fi; echo ${#line}; done");
  };
  answer_until(0, ":");
  const Text hash = train("whole", keys, 2).weights_hash;
  const std::pair<Text, Text> failures[] = {{"exit 7", "ended with status 7 after 3 of 8"},
                                            {"kill -9 $$", "died of signal 9"},
                                            {"echo good", "answered 'good'"},
                                            {"echo nan", "answered 'nan'"},
                                            {"sleep 60", "has stalled"}};
  int number = 0;
  for (const auto& [failure, message] : failures) {
    const Text run = std::to_string(++number);
    answer_until(20, failure);
    CHECK_THROWS_WITH(
        train(run, keys + (failure == "sleep 60" ? "objective.reward_timeout=1" : "")),
        mentions(message));
    CHECK(metrics(run).size() == 1);
    answer_until(0, ":");
    CHECK(train(run, keys, 1, {.resume = true}).weights_hash == hash);
  }
  write("reward.sh", "while read -r line; do printf '1\\n2\\n'; done");
  CHECK_THROWS_WITH(train("talkative", keys), mentions("beyond its answers"));
}

}  // namespace
}  // namespace lockstep::testing::grpo_test
