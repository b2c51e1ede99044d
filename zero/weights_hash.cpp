// The hash is a sum of the hashes of chunks, so each rank hashes only its shards.
#include <xxhash.h>

#include "zero/coordinator.hpp"
#include "zero/engine_state.hpp"

namespace lockstep::zero {
namespace {

struct Hash {
  uint64_t high = 0;
  uint64_t low = 0;

  void add_chunks(const std::string& name, int64_t begin, const Array& values) {
    std::vector<std::byte> bytes(values.bytes());
    values.download(bytes.data());
    const uint64_t seed = XXH3_64bits(name.data(), name.size());
    const int64_t size = element_size(values.dtype);
    for_each_piece(values.numel(), kernels::kNormChunk, [&](Range chunk) {
      const XXH128_hash_t hash = XXH3_128bits_withSeed(
          &bytes[chunk.begin * size], chunk.count * size, seed + begin + chunk.begin);
      high += hash.high64;
      low += hash.low64;
    });
  }
};

}  // namespace

std::string weights_hash(EngineState& engine) {
  Hash mine;
  for (const auto& parameter : engine.parameters) {
    const Range shard = parameter->shard();
    for_each_piece(shard.count, Shelf::kPiece / 8, [&](Range piece) {
      const int64_t begin = shard.begin + piece.begin;
      mine.add_chunks(parameter->name, begin, parameter->weights().read({begin, piece.count}));
    });
  }
  if (engine.rank == 0) {
    for (const auto& [name, buffer] : engine.buffers) {
      mine.add_chunks(name, 0, array_of(buffer.contiguous()));
    }
  }
  Hash total;
  dist::World& world = engine.coordinator().world();
  for (const auto& bytes : world.meet("hashing the weights", dist::Writer().put(mine).bytes())) {
    const auto theirs = dist::Reader(bytes).get<Hash>();
    total.high += theirs.high;
    total.low += theirs.low;
  }
  return fmt::format("{:016x}{:016x}", total.high, total.low);
}

}  // namespace lockstep::zero
