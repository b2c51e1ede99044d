#include "apps/config/words.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>

namespace lockstep::apps {
namespace {

constexpr size_t kLongestShown = 200;

/// Insertions, deletions, replacements and swaps of neighbours, ignoring case.
size_t edit_distance(const std::string& a, const std::string& b) {
  const auto same = [&](size_t i, size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i - 1])) ==
           std::tolower(static_cast<unsigned char>(b[j - 1]));
  };
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    cost[i][0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      cost[i][j] = std::min(
          {cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

std::string last_part(const std::string& name) { return name.substr(name.rfind('.') + 1); }

}  // namespace

std::string join(const std::vector<std::string>& words, const std::string& last) {
  std::string text;
  for (size_t i = 0; i < words.size(); ++i) {
    if (i > 0) text += i + 1 == words.size() ? last : ", ";
    text += words[i];
  }
  return text;
}

std::string quote(const std::string& text) {
  std::string shown = text.substr(0, kLongestShown);
  std::replace_if(
      shown.begin(), shown.end(), [](unsigned char byte) { return byte < ' '; }, ' ');
  return "'" + shown + (text.size() > kLongestShown ? "...'" : "'");
}

std::string did_you_mean(const std::string& typed, const std::vector<std::string>& candidates) {
  if (typed.size() > kLongestShown) return "";
  const size_t allowed = std::max<size_t>(1, last_part(typed).size() / 3);
  const std::string* best = nullptr;
  std::pair<size_t, size_t> best_score;
  for (const std::string& candidate : candidates) {
    const size_t whole = edit_distance(typed, candidate);
    const size_t part = edit_distance(last_part(typed), last_part(candidate));
    const std::pair score{std::min(whole, part), whole};
    if (score.first > allowed || (best != nullptr && score >= best_score)) continue;
    best = &candidate;
    best_score = score;
  }
  return best == nullptr ? "" : " Did you mean " + *best + "?";
}

}  // namespace lockstep::apps
