#include "zero/comm/collectives.hpp"

#include "autograd/tape/arrays.hpp"
#include "zero/comm/shard_gather.hpp"

namespace lockstep::zero {
namespace {

std::vector<Array> gather_for_all(RankGroup group, std::vector<SpreadArray> arrays, Device device) {
  std::vector<int> everyone(group.size);
  for (int member = 0; member < group.size; ++member) everyone[member] = group.rank_at(member);
  return ShardGather(*dist::World::current(), group, everyone, std::move(arrays), device)
      .take_wholes();
}

/// Among the ranks that hold the same slice of the weights, one in each shard group.
void publish_unit(RankGroup holders, std::span<Parameter* const> parameters) {
  std::vector<SpreadArray> arrays;
  for (const Parameter* parameter : parameters) {
    const Weights& weights = parameter->weights();
    const auto shard_of = [&weights, holders](int member) {
      const Range shard = weights.partition.of(holders.rank_at(member));
      return Range{shard.begin - weights.held.begin, shard.count};
    };
    arrays.push_back(
        {shard_of, weights.working, weights.updated.begin - weights.held.begin, [&weights] {
           return weights.working.borrow_blank({0, weights.held.count});
         }});
  }
  const std::vector<Array> wholes =
      gather_for_all(holders, std::move(arrays), parameters[0]->weights().device);
  for (size_t i = 0; i < wholes.size(); ++i) parameters[i]->weights().working.write(0, wholes[i]);
}

}  // namespace

void for_each_unit(const std::vector<Parameter*>& parameters,
                   const std::function<void(std::span<Parameter* const>)>& work) {
  for (auto first = parameters.begin(); first != parameters.end();) {
    const auto last = std::find_if(first, parameters.end(), [&](const Parameter* other) {
      return other->unit() != (*first)->unit();
    });
    work({first, last});
    first = last;
  }
}

std::vector<Array> all_gather_gradients(std::span<Parameter* const> parameters) {
  std::vector<SpreadArray> arrays;
  for (const Parameter* parameter : parameters) {
    const Weights& weights = parameter->weights();
    const ShardedGradient& gradient = parameter->gradient();
    const Label label{Category::communication, "a whole gradient", weights.name};
    const Array whole =
        allocate(weights.partition.all().count, DType::float32, weights.device, label);
    const Array mine = whole.flat(parameter->shard().begin, parameter->shard().count);
    gradient.values().read(0, mine);
    if (gradient.pending_factor() != 1) {
      kernels::launch(
          weights.device,
          kernels::Fold{acquire(mine), {}, 1, acquire(mine), gradient.pending_factor()});
    }
    arrays.push_back({[&weights](int rank) { return weights.partition.of(rank); },
                      StateBuffer(whole, label), parameter->shard().begin,
                      [whole] { return whole.flat(); }});
  }
  return gather_for_all({world_size()}, std::move(arrays), parameters[0]->weights().device);
}

void publish_weights(const ShardedModel& model, const std::vector<Parameter*>& changed) {
  require_unviewed(changed);
  for (const Parameter* parameter : changed) ++array_of(parameter->tensor()).storage->version;
  const auto holders =
      RankGroup::around(rank(), model.ranks() / model.shard_group(), model.shard_group());
  if (model.layout().stage == 0 || holders.size == 1) return;
  for_each_unit(changed,
                [&](std::span<Parameter* const> parameters) { publish_unit(holders, parameters); });
}

}  // namespace lockstep::zero
