#include "zero/comm/content_hash.hpp"
#include "zero/engine_state.hpp"

namespace lockstep::zero {

std::string weights_hash(const ShardedModel& model, dist::World& world) {
  ContentHash mine;
  const auto add = [&](const std::string& name, int64_t begin, const Array& values) {
    std::vector<std::byte> bytes(values.bytes());
    values.download(bytes.data());
    mine.add(name, begin, bytes, element_size(values.dtype));
  };
  for (const Parameter* parameter : model.parameters()) {
    const Range shard = parameter->shard();
    for_each_piece(shard.count, StateBuffer::kPiece / 8, [&](Range piece) {
      const int64_t begin = shard.begin + piece.begin;
      add(parameter->name(), begin, parameter->weights().read({begin, piece.count}));
    });
  }
  if (world.rank() == 0) {
    for (const auto& [name, buffer] : model.buffers()) add(name, 0, array_of(buffer.contiguous()));
  }
  const auto total = mine.summed_over_ranks(world, "hashing the weights");
  return fmt::format("{:016x}{:016x}", total.high, total.low);
}

}  // namespace lockstep::zero
