#include "zero/comm/message_batch.hpp"

#include <utility>

#include "runtime/profiling/spans.hpp"
#include "zero/storage/traffic.hpp"

namespace lockstep::zero {

using Run = dist::MessageSet::Run;

void MessageBatch::add_shards(std::vector<dist::MessageSet>& sets, const Array& whole,
                              const Partition& partition) {
  if (partition.of(world_.rank()).count == whole.numel()) return;
  sets.push_back({whole, world_.size(), [partition](int peer) {
                    const Range shard = partition.of(peer);
                    return Run{peer, shard.begin, shard.count};
                  }});
}

void MessageBatch::send_shards(const Array& whole, const Partition& partition) {
  const int64_t others = whole.numel() - partition.of(world_.rank()).count;
  traffic().to_ranks += others * element_size(whole.dtype);
  add_shards(sends_, whole, partition);
}

void MessageBatch::receive_shards(const Array& whole, const Partition& partition) {
  add_shards(receives_, whole, partition);
}

void MessageBatch::send_to(std::span<const int> ranks, const Array& values) {
  const int64_t copies = std::ssize(ranks) - std::ranges::binary_search(ranks, world_.rank());
  if (copies == 0 || values.numel() == 0) return;
  traffic().to_ranks += copies * values.bytes();
  sends_.push_back(
      {values, static_cast<int>(ranks.size()),
       [peers = std::vector(ranks.begin(), ranks.end()), count = values.numel()](int i) {
         return Run{peers[i], 0, count};
       }});
}

void MessageBatch::receive_from(std::span<const int> ranks, const Array& rows) {
  if (rows.numel() == 0) return;
  const int64_t count = rows.numel() / std::ssize(ranks);
  receives_.push_back({rows, static_cast<int>(ranks.size()),
                       [peers = std::vector(ranks.begin(), ranks.end()), count](int i) {
                         return Run{peers[i], i * count, count};
                       }});
}

std::unique_ptr<dist::Transfer> MessageBatch::start() {
  if (sends_.empty() && receives_.empty()) return nullptr;
  return start_transfer(world_.transport(), std::exchange(sends_, {}),
                        std::exchange(receives_, {}));
}

void wait_for(dist::Transfer& transfer) {
  const Span span("waiting for transfers");
  transfer.wait();
}

}  // namespace lockstep::zero
