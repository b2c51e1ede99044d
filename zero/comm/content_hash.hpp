#pragma once

#include <span>

#include "dist/world.hpp"

namespace lockstep::zero {

/// A sum of the hashes of chunks, so that each rank hashes only its shards.
struct ContentHash {
  uint64_t high = 0;
  uint64_t low = 0;

  /// `bytes` are the elements of tensor `name` from `begin` on, where a shard or a chunk starts.
  void add(const std::string& name, int64_t begin, std::span<const std::byte> bytes,
           int64_t element_size);
  /// A collective for `purpose`.
  ContentHash summed_over_ranks(dist::World& world, const std::string& purpose) const;
};

}  // namespace lockstep::zero
