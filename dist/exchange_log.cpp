#include "dist/exchange_log.hpp"

#include "dist/wire.hpp"

namespace lockstep::dist {

std::string Post::packed() const { return Writer().put(schedule).put(values).bytes(); }

void ExchangeLog::add(const std::vector<Post>& posts, bool is_live) {
  auto& runs = lines_.emplace_back(Line{is_live}).runs;
  for (const Post& post : posts) {
    if (runs.empty() || runs.back().first != post.schedule) runs.emplace_back(post.schedule, 0);
    ++runs.back().second;
  }
}

std::vector<Post> ExchangeLog::posts(size_t line) const {
  std::vector<Post> posts;
  for (const auto& [schedule, ranks] : lines_[line].runs)
    posts.insert(posts.end(), ranks, {schedule});
  return posts;
}

}  // namespace lockstep::dist
