#include "apps/train/agreement.hpp"

#include <algorithm>
#include <sstream>

#include "lockstep/dist/job.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

/// The lines of `text` that `other` lacks. In both, every line has a newline on either side.
std::string own_lines(const std::string& text, const std::string& other) {
  std::string own;
  std::istringstream lines(text.substr(1));
  for (std::string line; std::getline(lines, line);) {
    if (other.find('\n' + line + '\n') == std::string::npos) own += "\n  " + line;
  }
  return own;
}

}  // namespace

void require_same_recipe(const std::map<std::string, std::string>& recipe) {
  std::string mine = "\n";
  for (const auto& [key, value] : recipe) mine += fmt::format("{}: {}\n", key, value);
  const std::vector<std::string> all = all_gather("compare recipes", mine);
  for (size_t other = 1; other < all.size(); ++other) {
    if (all[other] == all[0]) continue;
    fail<InputError>(
        "the ranks differ in their recipe or data. Give every host the same config and files.\n"
        "Rank 0 has{}\nRank {} has{}",
        own_lines(all[0], all[other]), other, own_lines(all[other], all[0]));
  }
}

int64_t largest_of_ranks(const std::string& purpose, int64_t mine) {
  int64_t largest = mine;
  for (const std::string& each : all_gather(purpose, std::to_string(mine))) {
    largest = std::max<int64_t>(largest, std::stoll(each));
  }
  return largest;
}

}  // namespace lockstep::apps
