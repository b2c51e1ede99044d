#include "zero/comm/collectives.hpp"

#include <numeric>

#include "autograd/tape/arrays.hpp"
#include "zero/comm/message_batch.hpp"

namespace lockstep::zero {
namespace {

using Wholes = std::vector<std::pair<const Partition*, Array>>;

// Completes flat arrays of which every rank has filled in its own shard.
void all_gather_shards(const Wholes& wholes) {
  dist::World& world = *dist::World::current();
  std::vector<int> everyone(world.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  MessageBatch batch(world);
  for (const auto& [partition, whole] : wholes) {
    const Range mine = partition->of(world.rank());
    batch.send_to(everyone, whole.flat(mine.begin, mine.count));
    batch.receive_shards(whole, *partition);
  }
  if (const auto transfer = batch.start()) wait_for(*transfer);
}

}  // namespace

Array all_gather_gradient(const Parameter& parameter) {
  const Weights& weights = parameter.weights();
  const ShardedGradient& gradient = parameter.gradient();
  Array whole = allocate(weights.partition.all().count, DType::float32, weights.device,
                         {Category::communication, "a whole gradient", weights.name});
  const Array mine = whole.flat(parameter.shard().begin, parameter.shard().count);
  gradient.values().read(0, mine);
  if (gradient.pending_factor() != 1) {
    kernels::launch(weights.device,
                    kernels::Fold{acquire(mine), {}, 1, acquire(mine), gradient.pending_factor()});
  }
  all_gather_shards({{&weights.partition, whole}});
  return whole;
}

void publish_weights(const ShardedModel& model, const std::vector<Parameter*>& changed) {
  require_unviewed(changed);
  const int stage = model.layout().stage;
  Wholes wholes;
  for (const Parameter* parameter : changed) {
    ++array_of(parameter->tensor()).storage->version;
    const Weights& weights = parameter->weights();
    if (model.ranks() > 1 && (stage == 1 || stage == 2)) {
      wholes.emplace_back(&weights.partition, weights.working.borrow(weights.held));
    }
  }
  all_gather_shards(wholes);
}

}  // namespace lockstep::zero
