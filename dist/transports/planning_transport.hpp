#pragma once

#include "dist/transport.hpp"

namespace lockstep::dist {

/// Stands in for all other ranks while one is rehearsed. For rank 0, each says just what rank 0
/// says, and that is written down. For any other rank, they say it all again. It moves no bytes,
/// so it serves the meta device alone.
class PlanningTransport final : public Transport {
 public:
  /// What the others said in one exchange.
  struct Line {
    std::string post;
    std::string arrival;  // empty unless they came to a collective
    int busy;
    std::string idle_post;
  };
  using Script = std::vector<Line>;

  PlanningTransport(int rank, int size, Script& script)
      : rank_(rank), size_(size), busy_(size), script_(script) {}

  /// For rank 0: from now on, the ranks from `busy` on give `idle_post`.
  void set_busy(int busy, std::string idle_post);

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  std::vector<std::string> all_gather(const std::string& mine) override;
  std::unique_ptr<Transfer> start(std::vector<Message>, std::vector<Message>) override;

 private:
  int rank_;
  int size_;
  int busy_;
  std::string idle_post_;
  Script& script_;
  size_t next_line_ = 0;
  std::string my_arrival_;
};

}  // namespace lockstep::dist
