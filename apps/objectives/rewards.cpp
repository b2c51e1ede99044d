#include "apps/objectives/rewards.hpp"

#include <cmath>
#include <filesystem>

#include "apps/config/blame.hpp"
#include "apps/config/numbers.hpp"
#include "apps/config/words.hpp"
#include "apps/objectives/regex.hpp"
#include "apps/objectives/reward_program.hpp"
#include "data/text/names.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/json.hpp"

namespace lockstep {
namespace apps {
namespace {

using RewardFunction = std::function<double(const RewardInput&)>;

constexpr const char* kReward = "objective.reward";
constexpr const char* kPattern = "objective.pattern";

/// Written only while the program is loaded.
std::map<std::string, RewardFunction>& registered_rewards() {
  static std::map<std::string, RewardFunction> rewards;
  return rewards;
}

/// A program or a script beside the config becomes absolute, so that the run's own config finds it.
ValueType word_of_command() {
  return {"exact, pattern, a function's name, or a word of a command",
          [](const std::string& item, const std::string& folder) {
            namespace fs = std::filesystem;
            const std::optional<std::string> path = ValueType::path().parse(item, folder);
            std::error_code error;
            if (!path || !fs::is_regular_file(*path, error)) return std::optional(item);
            const bool is_program =
                item.find('/') != std::string::npos &&
                (fs::status(*path, error).permissions() & fs::perms::owner_exec) != fs::perms::none;
            const bool is_script = is_among(fs::path(item).extension().string(),
                                            {".py", ".sh", ".js", ".pl", ".rb", ".lua", ".awk"});
            return is_program || is_script ? path : std::optional(item);
          },
          {"exact", "pattern"}};
}

const RegisterKeys reward_keys{
    {kReward, KeyKind::recipe, word_of_command().list(), "",
     "For grpo: [the reward](post-training.md#rewards). A list is a program and its arguments."},
    {kPattern, KeyKind::recipe, ValueType::text("a regular expression"), "",
     "For the reward pattern: what a completion must hold. For exact: where its answer stands."},
    {"objective.reward_timeout", KeyKind::layout, ValueType::number(0.001, 1e6), "60",
     "Seconds that a reward program may take for one answer."},
};

std::string without_spaces_around(std::string text) {
  constexpr const char* kSpaces = " \t\r\n";
  return text.erase(text.find_last_not_of(kSpaces) + 1).erase(0, text.find_first_not_of(kSpaces));
}

bool is_same_answer(const std::string& given, const std::string& wanted) {
  if (given == wanted) return true;
  // Longer integers are not told apart by their doubles.
  const std::optional<double> number = parse_number(given);
  return number && std::abs(*number) < 0x1p53 && number == parse_number(wanted);
}

/// Scores each completion alone.
class FunctionReward : public Reward {
 public:
  FunctionReward(std::string name, std::function<double(const RewardRequest&)> function)
      : name_(std::move(name)), function_(std::move(function)) {}

  bool needs_answer() const override { return name_ == "exact"; }
  std::vector<double> score(const std::vector<RewardRequest>& requests) override {
    std::vector<double> rewards;
    for (const RewardRequest& request : requests) {
      if (is_usable_reward(rewards.emplace_back(function_(request)))) continue;
      fail(
          "the reward {} gave {} for the completion {}. It must be finite, and at most 1e18 in "
          "size",
          name_, rewards.back(), quote(request.input.completion));
    }
    return rewards;
  }

 private:
  std::string name_;
  std::function<double(const RewardRequest&)> function_;
};

std::shared_ptr<const Regex> read_pattern(const Config& config) {
  const std::string source = config.text(kPattern);
  return Blame(config, kPattern).during([&] { return std::make_shared<const Regex>(source); }, "");
}

}  // namespace

std::unique_ptr<Reward> make_reward(const Config& config) {
  const std::vector<std::string>& words = config.items(kReward);
  const std::string name = words.size() == 1 ? words[0] : "";
  if (name == "pattern") {
    return std::make_unique<FunctionReward>(
        name, [pattern = read_pattern(config)](const RewardRequest& request) {
          return pattern->find(request.input.completion) ? 1.0 : 0.0;
        });
  }
  if (name == "exact") {
    const auto pattern = config.has_value(kPattern) ? read_pattern(config) : nullptr;
    return std::make_unique<FunctionReward>(name, [pattern](const RewardRequest& request) {
      const std::string& whole = request.input.completion;
      const std::optional<std::string> given = pattern ? pattern->find(whole) : whole;
      return given && is_same_answer(without_spaces_around(*given),
                                     without_spaces_around(request.answer))
                 ? 1.0
                 : 0.0;
    });
  }
  if (registered_rewards().contains(name)) {
    return std::make_unique<FunctionReward>(
        name, [function = registered_rewards().at(name)](const RewardRequest& request) {
          return function(request.input);
        });
  }
  if (!can_be_started(words[0])) {
    std::vector<std::string> names{"exact", "pattern"};
    for (const auto& each : registered_rewards()) names.push_back(each.first);
    config.reject(kReward, fmt::format("{} is no program that can be run. Give {}, or a list such "
                                       "as [python3, reward.py].{}",
                                       quote(words[0]), join(names), did_you_mean(name, names)));
  }
  return std::make_unique<RewardProgram>(words, config.number("objective.reward_timeout"));
}

bool is_usable_reward(double reward) { return std::abs(reward) <= 1e18; }

std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string json_members(const RewardRequest& request) {
  const RewardInput& input = request.input;
  return fmt::format(R"("prompt":{},"completion":{})",
                     request.has_messages ? input.prompt : json_string(input.prompt),
                     json_string(input.completion));
}

}  // namespace apps

RegisterReward::RegisterReward(const std::string& name, apps::RewardFunction reward) {
  if (name.empty() || name == "exact" || name == "pattern" ||
      !apps::registered_rewards().emplace(name, std::move(reward)).second)
    fail("the reward '{}' exists already; choose another name", name);
}

}  // namespace lockstep
