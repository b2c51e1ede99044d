// The contract of dist::Transport, as a property that any rank of any job can check.
#pragma once

#include <algorithm>
#include <cstring>
#include <random>

#include "dist/world.hpp"
#include "lockstep/dist/job.hpp"
#include "runtime/fail.hpp"
#include "runtime/memory/array.hpp"

namespace lockstep::testing {

struct DrawnMessage {
  int from;
  int to;
  int64_t words;
  uint32_t pattern;
};

inline uint32_t word_of(const DrawnMessage& message, int64_t index) {
  return message.pattern + static_cast<uint32_t>(index) * 2654435761U;
}

/// One rank's part in a transfer that all ranks have drawn alike.
class DrawnTransfer {
 public:
  DrawnTransfer(dist::Transport& transport, std::mt19937_64& shared) : rank_(transport.rank()) {
    const int size = transport.size();
    std::vector<dist::Message> sends;
    std::vector<dist::Message> receives;
    for (auto count = shared() % (3 * size); count > 0; --count) {
      const int from = static_cast<int>(shared() % size);
      const int to = static_cast<int>((from + 1 + shared() % (size - 1)) % size);
      const uint64_t bound = uint64_t{1} << (shared() % 18);
      const DrawnMessage message{from, to, static_cast<int64_t>(1 + shared() % bound),
                                 static_cast<uint32_t>(shared())};
      if (from != rank_ && to != rank_) continue;
      const View view = acquire(Array::empty({message.words}, DType::float32, Device::cpu));
      for (int64_t i = 0; from == rank_ && i < message.words; ++i) {
        view.data<uint32_t>()[i] = word_of(message, i);
      }
      (from == rank_ ? sends : receives).push_back({from == rank_ ? to : from, view});
      parts_.emplace_back(message, view);
    }
    if (!parts_.empty()) transfer_ = transport.start(std::move(sends), std::move(receives));
  }

  void finish() {
    if (transfer_) transfer_->wait();
    for (const auto& [message, view] : parts_) {
      if (message.from == rank_) std::memset(view.address, 0, message.words * sizeof(uint32_t));
      for (int64_t i = 0; message.to == rank_ && i < message.words; ++i) {
        if (view.data<uint32_t>()[i] == word_of(message, i)) continue;
        fail("word {} of {} from rank {} is wrong", i, message.words, message.from);
      }
    }
  }

 private:
  int rank_;
  std::vector<std::pair<DrawnMessage, View>> parts_;
  std::unique_ptr<dist::Transfer> transfer_;
};

inline void check_gather(dist::Transport& transport, std::mt19937_64& shared) {
  std::vector<std::string> expected(transport.size());
  for (std::string& post : expected) {
    post.resize(shared() % (shared() % 8 == 0 ? 100000 : 40));
    std::ranges::generate(post, [byte = shared()]() mutable { return static_cast<char>(byte++); });
  }
  if (transport.all_gather(expected[transport.rank()]) != expected) fail("a gather is wrong");
}

inline void check_gather_of_parts(dist::Transport& transport, std::mt19937_64& shared) {
  const auto words = static_cast<int64_t>(1 + shared() % (uint64_t{1} << (shared() % 16)));
  const DrawnMessage all{0, 0, words * transport.size(), static_cast<uint32_t>(shared())};
  const View parts = acquire(Array::empty({all.words}, DType::float32, Device::cpu));
  for (int64_t i = 0; i < all.words; ++i)
    parts.data<uint32_t>()[i] = i / words == transport.rank() ? word_of(all, i) : 0;
  transport.start_all_gather(parts)->wait();
  for (int64_t i = 0; i < all.words; ++i) {
    if (parts.data<uint32_t>()[i] != word_of(all, i))
      fail("word {} of a gathered array is wrong", i);
  }
}

/// Throws where the calling rank's transport breaks its contract. Transfers overlap with each other
/// and with gathers, and each rank waits for them in an order of its own.
inline void check_transport_contract(uint64_t seed, int rounds) {
  dist::Transport& transport = dist::World::current()->transport();
  std::mt19937_64 shared(seed);
  std::mt19937_64 own(seed + 1 + transport.rank());
  std::vector<DrawnTransfer> under_way;
  for (int round = 0; round < rounds; ++round) {
    for (auto count = shared() % 3; count > 0; --count) under_way.emplace_back(transport, shared);
    if (shared() % 2 == 0) check_gather(transport, shared);
    if (shared() % 3 == 0) check_gather_of_parts(transport, shared);
    std::ranges::shuffle(under_way, own);
    const size_t left = round + 1 == rounds ? 0 : own() % 3;
    for (; under_way.size() > left; under_way.pop_back()) under_way.back().finish();
  }
}

}  // namespace lockstep::testing
