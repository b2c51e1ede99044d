#pragma once

#include <string>
#include <vector>

namespace lockstep::dist {

/// What a rank brings to an exchange.
struct Post {
  /// What it wants and offers. The same graph gives the same.
  std::string schedule;
  /// What depends on the data.
  std::string values;

  std::string packed() const;
};

/// The schedules that all ranks posted in a stretch of exchanges.
class ExchangeLog {
 public:
  /// `is_live` says that something else travelled too, so that the exchange cannot be left out.
  void add(const std::vector<Post>& posts, bool is_live);

  size_t size() const { return lines_.size(); }
  bool is_live(size_t line) const { return lines_[line].is_live; }
  std::vector<Post> posts(size_t line) const;

 private:
  struct Line {
    bool is_live;
    /// Neighbours mostly post the same, so each schedule comes with a count of ranks.
    std::vector<std::pair<std::string, int>> runs;
  };

  std::vector<Line> lines_;
};

}  // namespace lockstep::dist
