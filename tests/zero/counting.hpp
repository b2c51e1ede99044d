// Ranks as threads, over a transport that counts what passes through it.
#pragma once

#include <thread>

#include "dist/transports/thread_transport.hpp"
#include "dist/world.hpp"

namespace lockstep::testing {

/// Of one rank.
struct Counts {
  int64_t exchanges = 0;
  int64_t transfers = 0;
  int64_t sends = 0;
  int64_t bytes = 0;
  int64_t bytes_to_other_hosts = 0;

  void operator+=(const Counts& other) {
    exchanges += other.exchanges;
    transfers += other.transfers;
    sends += other.sends;
    bytes += other.bytes;
    bytes_to_other_hosts += other.bytes_to_other_hosts;
  }
};

/// A collective counts as a send to each other rank.
class Counting final : public dist::Transport {
 public:
  Counting(std::unique_ptr<Transport> inner, int ranks_per_host, Counts& counts)
      : inner_(std::move(inner)), ranks_per_host_(ranks_per_host), counts_(counts) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }
  std::vector<std::string> all_gather(const std::string& mine) override {
    ++counts_.exchanges;
    return inner_->all_gather(mine);
  }
  std::unique_ptr<dist::Transfer> start(std::vector<dist::Message> sends,
                                        std::vector<dist::Message> receives) override {
    ++counts_.transfers;
    counts_.sends += std::ssize(sends);
    for (const dist::Message& send : sends) {
      const int64_t bytes = send.bytes.numel() * element_size(send.bytes.dtype);
      counts_.bytes += bytes;
      if (send.peer / ranks_per_host_ != rank() / ranks_per_host_)
        counts_.bytes_to_other_hosts += bytes;
    }
    return inner_->start(std::move(sends), std::move(receives));
  }

 private:
  std::unique_ptr<Transport> inner_;
  int ranks_per_host_;
  Counts& counts_;
};

/// `body` gets its rank's running counts, and may reset them. Returns them as they end.
inline std::vector<Counts> run_counted(int ranks, int hosts,
                                       const std::function<void(Counts&)>& body) {
  dist::ThreadHub hub(ranks, 120, false);
  std::vector<Counts> counts(ranks);
  const auto run_rank = [&](int rank) {
    try {
      set_num_threads(1);
      dist::World::enter(
          std::make_unique<Counting>(hub.connect(rank), ranks / hosts, counts[rank]));
      dist::World::current()->ranks_per_host = ranks / hosts;
      body(counts[rank]);
      dist::World::leave(false);
    } catch (...) {
      hub.fail_job(rank, std::current_exception());
      dist::World::leave(true);
    }
  };
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < ranks; ++rank) threads.emplace_back(run_rank, rank);
  threads.clear();
  if (hub.first_failure()) std::rethrow_exception(hub.first_failure());
  return counts;
}

}  // namespace lockstep::testing
