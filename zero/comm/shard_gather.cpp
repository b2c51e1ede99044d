#include "zero/comm/shard_gather.hpp"

#include <algorithm>

namespace lockstep::zero {

ShardGather::ShardGather(dist::World& world, RankGroup group, const std::vector<int>& askers,
                         std::vector<SpreadArray> arrays, Device device)
    : group_(group),
      member_(group.member_of(world.rank())),
      is_for_me_(std::ranges::binary_search(askers, world.rank())),
      is_for_whole_job_(std::ssize(askers) == world.size()),
      arrays_(std::move(arrays)),
      wholes_(arrays_.size()) {
  std::vector<int64_t> largest_shards;
  for (const SpreadArray& array : arrays_) {
    int64_t largest = 0;
    for (int member = 0; member < group.size; ++member)
      largest = std::max(largest, array.shard_of(member).count);
    // A packed buffer has one type, and a unit with quantized weights has two.
    const bool may_pack = array.source.dtype() == arrays_.back().source.dtype();
    largest_shards.push_back(may_pack ? largest * element_size(array.source.dtype()) : INT64_MAX);
  }
  const std::vector<bool> is_packed = choose_packed(largest_shards);
  MessageBatch batch(world);
  for (size_t index = 0; index < arrays_.size(); ++index) {
    if (is_packed[index] && group.size > 1) {
      packed_.push_back(index);
    } else {
      add_alone(index, askers, batch);
    }
  }
  if (!packed_.empty()) add_packed(askers, device, batch);
  transfer_ = batch.start();
}

void ShardGather::add_alone(size_t index, const std::vector<int>& askers, MessageBatch& batch) {
  const SpreadArray& array = arrays_[index];
  const Range mine = array.shard_of(member_);
  if (!is_for_me_) {
    const Array shard = array.source.borrow({array.source_begin, mine.count});
    for (const int asker : askers) batch.send(asker, shard, {0, mine.count});
    return;
  }
  const Array& whole = wholes_[index] = array.make_whole();
  array.source.read(array.source_begin, whole.flat(mine.begin, mine.count));
  bool is_even = true;
  for (int member = 0; member < group_.size; ++member) {
    const Range shard = array.shard_of(member);
    is_even &= shard.count == mine.count && shard.begin == member * mine.count;
  }
  if (is_even && is_for_whole_job_) return batch.all_gather(whole);
  for (const int asker : askers) batch.send(asker, whole, mine);
  for (int member = 0; member < group_.size; ++member)
    batch.receive(group_.rank_at(member), whole, array.shard_of(member));
}

void ShardGather::add_packed(const std::vector<int>& askers, Device device, MessageBatch& batch) {
  // A rank that only serves needs only its own row.
  const int first_member = is_for_me_ ? 0 : member_;
  Packing& packing = packing_.emplace(packed_.size(), is_for_me_ ? group_.size : 1,
                                      [this, first_member](int array, int row) {
                                        return arrays_[packed_[array]].shard_of(first_member + row);
                                      });
  const bool is_collective = is_for_whole_job_ && packing.pad();
  const Array buffer = allocate(packing.size(), arrays_[packed_[0]].source.dtype(), device,
                                {Category::gathered, "packed shards"});
  const std::vector<Range> runs = packing.runs_in(member_ - first_member);
  for (size_t i = 0; i < runs.size(); ++i) {
    const SpreadArray& array = arrays_[packed_[i]];
    array.source.read(array.source_begin, buffer.flat(runs[i].begin, runs[i].count));
  }
  if (is_for_me_) buffer_ = buffer;
  if (is_collective) return batch.all_gather(buffer);
  for (const int asker : askers) batch.send(asker, buffer, packing.row(member_ - first_member));
  for (int member = 0; is_for_me_ && member < group_.size; ++member)
    batch.receive(group_.rank_at(member), buffer, packing.row(member));
}

void ShardGather::wait() {
  if (transfer_) wait_for(*transfer_);
  transfer_.reset();
}

std::vector<Array> ShardGather::take_wholes() {
  wait();
  std::vector<Array> unpacked;
  unpacked.reserve(packed_.size());
  for (const size_t index : packed_) unpacked.push_back(arrays_[index].make_whole());
  if (packing_) packing_->unpack(buffer_, unpacked);
  buffer_ = {};
  for (size_t i = 0; i < packed_.size(); ++i) wholes_[packed_[i]] = std::move(unpacked[i]);
  return std::move(wholes_);
}

}  // namespace lockstep::zero
