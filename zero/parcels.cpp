#include "zero/parcels.hpp"

#include "runtime/spans.hpp"
#include "zero/traffic.hpp"

namespace lockstep::zero {
namespace {

struct Holding final : dist::Transfer {
  explicit Holding(std::vector<Array> arrays) : arrays(std::move(arrays)) {}
  void wait() override {}

  std::vector<Array> arrays;
};

}  // namespace

void Parcels::add_shards(std::vector<dist::Message>& messages, const Array& whole,
                         const Partition& partition) {
  if (partition.of(world_.rank()).count == whole.numel()) return;
  if (whole.device() == Device::meta) return only_held_.push_back(whole);
  for (int peer = 0; peer < world_.size(); ++peer) {
    const Range shard = partition.of(peer);
    if (peer == world_.rank() || shard.count == 0) continue;
    messages.push_back({peer, whole.flat(shard.begin, shard.count)});
  }
}

void Parcels::send_shards(const Array& whole, const Partition& partition) {
  const int64_t others = whole.numel() - partition.of(world_.rank()).count;
  traffic.to_ranks += others * element_size(whole.dtype);
  add_shards(sends_, whole, partition);
}

void Parcels::receive_shards(const Array& whole, const Partition& partition) {
  add_shards(receives_, whole, partition);
}

void Parcels::send_to(std::span<const int> ranks, const Array& values) {
  const int64_t copies = std::ssize(ranks) - std::ranges::binary_search(ranks, world_.rank());
  if (copies == 0 || values.numel() == 0) return;
  traffic.to_ranks += copies * values.bytes();
  if (values.device() == Device::meta) return only_held_.push_back(values);
  for (int peer : ranks) {
    if (peer != world_.rank()) sends_.push_back({peer, values});
  }
}

void Parcels::receive_from(std::span<const int> ranks, const Array& rows) {
  if (rows.numel() == 0) return;
  if (rows.device() == Device::meta) return only_held_.push_back(rows);
  const int64_t count = rows.numel() / std::ssize(ranks);
  for (int64_t i = 0; i < std::ssize(ranks); ++i) {
    receives_.push_back({ranks[i], rows.flat(i * count, count)});
  }
}

std::unique_ptr<dist::Transfer> Parcels::start() {
  if (!only_held_.empty()) return std::make_unique<Holding>(std::move(only_held_));
  if (sends_.empty() && receives_.empty()) return nullptr;
  return world_.transport().start(std::move(sends_), std::move(receives_));
}

void wait_for(dist::Transfer& transfer) {
  const Span span("waiting for transfers");
  transfer.wait();
}

}  // namespace lockstep::zero
