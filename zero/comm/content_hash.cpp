#include "zero/comm/content_hash.hpp"

#include <xxhash.h>

#include "dist/wire.hpp"
#include "zero/sharding/partition.hpp"

namespace lockstep::zero {

void ContentHash::add(const std::string& name, int64_t begin, std::span<const std::byte> bytes,
                      int64_t element_size) {
  const uint64_t seed = XXH3_64bits(name.data(), name.size());
  for_each_piece(std::ssize(bytes) / element_size, kernels::kNormChunk, [&](Range chunk) {
    const XXH128_hash_t hash = XXH3_128bits_withSeed(
        &bytes[chunk.begin * element_size], chunk.count * element_size, seed + begin + chunk.begin);
    high += hash.high64;
    low += hash.low64;
  });
}

ContentHash ContentHash::summed_over_ranks(dist::World& world, const std::string& purpose) const {
  ContentHash total;
  for (const std::string& bytes : world.all_gather(purpose, dist::Writer().put(*this).bytes())) {
    const auto theirs = dist::Reader(bytes).get<ContentHash>();
    total.high += theirs.high;
    total.low += theirs.low;
  }
  return total;
}

}  // namespace lockstep::zero
