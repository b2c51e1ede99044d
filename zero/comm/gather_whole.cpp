#include "zero/comm/gather_whole.hpp"

#include <numeric>

#include "dist/world.hpp"
#include "zero/comm/shard_gather.hpp"

namespace lockstep::zero {

Array gather_whole(const std::function<Range(int rank)>& shard_of, const StateBuffer& mine,
                   int64_t first, Device device) {
  dist::World& world = *dist::World::current();
  std::vector<int> everyone(world.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  int64_t count = 0;
  for (const int rank : everyone) count += shard_of(rank).count;
  const auto make_whole = [&] {
    return allocate(count, mine.dtype(), device, {Category::communication, "a gathered tensor"});
  };
  if (count == 0) return make_whole();
  const SpreadArray array{shard_of, mine, shard_of(world.rank()).begin - first, make_whole};
  return ShardGather(world, {world.size()}, everyone, {array}, device).take_wholes()[0];
}

}  // namespace lockstep::zero
