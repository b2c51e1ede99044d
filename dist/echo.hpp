#pragma once

#include "dist/transport.hpp"

namespace lockstep::dist {

/// Stands in for all other ranks while one is rehearsed: each says just what this one says. It
/// moves no bytes, so it serves the meta device alone.
class Echo final : public Transport {
 public:
  Echo(int rank, int size) : rank_(rank), size_(size), busy_(size) {}

  /// From now on the ranks from `busy` on give `idle_post` in place of this one's post.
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
};

}  // namespace lockstep::dist
