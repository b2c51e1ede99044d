#include "lockstep/zero/gradients.hpp"

#include <cmath>

#include "zero/comm/content_hash.hpp"
#include "zero/engine_state.hpp"
#include "zero/step/gradient_norm.hpp"

namespace lockstep {
namespace {

/// Of the values that the update will see: the layout decides when a factor is applied.
zero::ContentHash hash_own_shard(const zero::Parameter& parameter) {
  zero::ContentHash hash;
  const zero::ShardedGradient& gradient = parameter.gradient();
  const zero::StateBuffer& sum = gradient.values();
  std::vector<float> values;
  zero::for_each_piece(sum.count(), zero::StateBuffer::kPiece / 8, [&](zero::Range piece) {
    values.resize(piece.count);
    sum.borrow(piece).download(values.data());
    for (float& value : values) {
      value = value * gradient.pending_factor() * gradient.normaliser();
      if (std::isnan(value)) value = NAN;  // a NaN's payload follows the order of operands
    }
    hash.add(parameter.name(), parameter.shard().begin + piece.begin,
             std::as_bytes(std::span(values)), sizeof(float));
  });
  return hash;
}

}  // namespace

std::vector<std::pair<std::string, double>> gradient_norms(Engine& engine) {
  dist::World& world = engine.state().world();
  std::vector<std::pair<std::string, double>> norms;
  for (zero::Parameter* parameter : engine.state().model.parameters_with_gradients()) {
    norms.emplace_back(parameter->name(),
                       zero::gradient_norm(world, {parameter}, "measuring each gradient"));
  }
  return norms;
}

std::vector<std::pair<std::string, std::string>> gradient_hashes(Engine& engine) {
  dist::World& world = engine.state().world();
  std::vector<std::pair<std::string, std::string>> hashes;
  for (zero::Parameter* parameter : engine.state().model.parameters_with_gradients()) {
    const auto hash = hash_own_shard(*parameter).summed_over_ranks(world, "hashing each gradient");
    hashes.emplace_back(parameter->name(), fmt::format("{:016x}", hash.high));
  }
  return hashes;
}

}  // namespace lockstep
