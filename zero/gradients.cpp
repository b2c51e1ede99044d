#include "lockstep/zero/gradients.hpp"

#include <cmath>

#include "zero/content_hash.hpp"
#include "zero/coordinator.hpp"
#include "zero/engine_state.hpp"
#include "zero/gradient_norm.hpp"

namespace lockstep {
namespace {

/// Of the values that the update will see: the layout decides when a factor is applied.
zero::ContentHash hash_own_shard(const zero::Parameter& parameter) {
  zero::ContentHash hash;
  const zero::Shelf& sum = parameter.sum.values();
  std::vector<float> values;
  zero::for_each_piece(sum.count(), zero::Shelf::kPiece / 8, [&](zero::Range piece) {
    values.resize(piece.count);
    sum.borrow(piece).download(values.data());
    for (float& value : values) {
      value = value * parameter.sum.pending_factor() * parameter.normaliser;
      if (std::isnan(value)) value = NAN;  // a NaN's payload follows the order of operands
    }
    hash.add(parameter.name, parameter.shard().begin + piece.begin,
             std::as_bytes(std::span(values)), sizeof(float));
  });
  return hash;
}

}  // namespace

std::vector<std::pair<std::string, double>> gradient_norms(Engine& engine) {
  dist::World& world = engine.state().coordinator().world();
  std::vector<std::pair<std::string, double>> norms;
  for (const auto& parameter : engine.state().parameters) {
    if (!parameter->sum) continue;
    norms.emplace_back(parameter->name,
                       zero::gradient_norm(world, {parameter.get()}, "measuring each gradient"));
  }
  return norms;
}

std::vector<std::pair<std::string, std::string>> gradient_hashes(Engine& engine) {
  dist::World& world = engine.state().coordinator().world();
  std::vector<std::pair<std::string, std::string>> hashes;
  for (const auto& parameter : engine.state().parameters) {
    if (!parameter->sum) continue;
    const auto hash = hash_own_shard(*parameter).summed_over_ranks(world, "hashing each gradient");
    hashes.emplace_back(parameter->name, fmt::format("{:016x}", hash.high));
  }
  return hashes;
}

}  // namespace lockstep
