#include "zero/sharding/sharded_model.hpp"

#include <unordered_map>
#include <unordered_set>

#include "autograd/tape/tensor_impl.hpp"
#include "dist/world.hpp"
#include "lockstep/dist/job.hpp"
#include "nn/lazy_parameter.hpp"
#include "nn/module_access.hpp"
#include "nn/quantized_parameter.hpp"

namespace lockstep::zero {
namespace {

struct Member {
  std::string name;
  Tensor tensor;
  int group;
  const ModuleBase* unit;  // the innermost block around it, or else its own module
};

std::unordered_map<const TensorImpl*, const ModuleBase*> units_by_parameter(
    const ModuleBase& model) {
  std::unordered_map<const TensorImpl*, const ModuleBase*> units;
  std::unordered_set<const ModuleBase*> seen;
  std::vector<std::pair<const ModuleBase*, const ModuleBase*>> stack = {{&model, nullptr}};
  while (!stack.empty()) {
    auto [module, block] = stack.back();
    stack.pop_back();
    if (!seen.insert(module).second) continue;
    if (module->is_block() && module != &model) block = module;
    for (const NamedTensor& own : ModuleAccess::own_parameters(*module)) {
      units.try_emplace(own.tensor.impl().get(), block != nullptr ? block : module);
    }
    const std::vector<ModuleBase*> children = ModuleAccess::children(*module);
    for (auto child = children.rbegin(); child != children.rend(); ++child) {
      stack.emplace_back(*child, block);
    }
  }
  return units;
}

// A parameter that another engine has, or that is trainable but in none of this optimizer's
// groups, is left alone: two engines may share a model.
std::vector<Member> choose_members(const ModuleBase& model, Optimizer& optimizer) {
  std::vector<ParamGroup>& groups = optimizer.param_groups();
  std::unordered_map<const TensorImpl*, int> group_of;
  for (int group = 0; group < groups.size(); ++group) {
    for (const Tensor& tensor : groups[group].parameters) group_of[tensor.impl().get()] = group;
  }
  const auto units = units_by_parameter(model);
  std::vector<Member> members;
  for (const auto& [name, tensor] : model.named_parameters()) {
    const auto listed = group_of.extract(tensor.impl().get());
    if (tensor.impl()->sink != nullptr) {
      if (!listed) continue;
      fail<InputError>(
          "the parameter '{}' already belongs to another engine; give each engine's optimizer its "
          "own parameters",
          name);
    }
    int group = listed ? listed.mapped() : Parameter::kNoGroup;
    if (!listed && optimizer.takes_remaining_parameters()) {
      group = 0;
      groups[0].parameters.push_back(tensor);
    }
    if (group == Parameter::kNoGroup && tensor.requires_grad()) continue;
    if (tensor.requires_grad() && quantized_of(tensor) != nullptr) {
      fail<InputError>(
          "the parameter '{}' is quantized, so it cannot be trained; freeze it, or dequantize() "
          "the model",
          name);
    }
    members.push_back({name, tensor, group, units.at(tensor.impl().get())});
  }
  if (!group_of.empty()) {
    fail<InputError>(
        "the optimizer holds {} tensors that are no parameters of the model; register them with "
        "register_parameter",
        group_of.size());
  }
  if (members.empty()) {
    fail<InputError>(
        "the model has no parameters for this engine: none are registered, or another engine that "
        "still lives has them all");
  }
  return members;
}

int resolve_shard_group(const Layout& layout) {
  const dist::World& world = *dist::World::current();
  if (layout.stage < 3) return 1;
  const int group = layout.shard_group == Layout::kHost ? world.ranks_per_host
                    : layout.shard_group == 0           ? world.size()
                                              : std::min(layout.shard_group, world.size());
  if (group == 0) {
    fail<InputError>(
        "shard_group is host, but the hosts do not have equally many ranks with consecutive "
        "numbers. Start them so, or give a number");
  }
  if (world.size() % group != 0) {
    fail<InputError>("shard_group is {}, which does not divide the {} ranks. Give a divisor", group,
                     world.size());
  }
  return group;
}

}  // namespace

ShardedModel::ShardedModel(ModuleBase& module, Optimizer& optimizer, const Recipe& recipe,
                           Layout layout, Places places, UnitSource& source)
    : module_(module),
      layout_(std::move(layout)),
      places_(std::move(places)),
      rank_(rank()),
      ranks_(world_size()),
      shard_group_(resolve_shard_group(layout_)),
      buffers_(module.named_buffers()) {
  const std::vector<Member> members = choose_members(module, optimizer);
  std::unordered_map<const ModuleBase*, std::shared_ptr<Unit>> units;
  std::vector<std::shared_ptr<Unit>> in_order;
  std::vector<int> indices;
  Partitioner partitioner(ranks_, shard_group_);
  for (const Member& member : members) {
    std::shared_ptr<Unit>& unit = units[member.unit];
    if (!unit) in_order.push_back(unit = std::make_shared<Unit>());
    const QuantizedMatrix* quantized = quantized_of(member.tensor);
    const bool whole = quantized == nullptr && member.group != Parameter::kNoGroup &&
                       optimizer.param_groups()[member.group].rule->needs_whole_parameters();
    const int64_t elements =
        quantized != nullptr ? quantized->blocks.numel() : member.tensor.numel();
    const Partition partition =
        whole ? partitioner.keep_whole(elements) : partitioner.split(elements);
    indices.push_back(static_cast<int>(unit->weights.size()));
    unit->weights.push_back(make_weights(member.name, member.tensor, partition, recipe.precision));
  }

  for (size_t i = 0; i < in_order.size(); ++i) {
    Unit& unit = *in_order[i];
    unit.shard_group = shard_group_;
    unit.on_demand =
        layout_.stage == 3 && (shard_group_ > 1 || layout_.offload_params != Offload::none);
    source.add(in_order[i]);
    unit.expected_next = {i + 1 < in_order.size() ? unit.id + 1 : -1, i > 0 ? unit.id - 1 : -1};
  }
  for (size_t i = 0; i < members.size(); ++i) {
    const Member& member = members[i];
    const std::shared_ptr<Unit>& unit = units[member.unit];
    const Weights& weights = unit->weights[indices[i]];
    parameters_.push_back(&owned_.emplace_back(
        member.name, member.tensor, unit, indices[i], member.group, weights.partition.of(rank_),
        ShardedGradient(places_.gradients(), recipe.reduce_dtype, weights.name)));
  }
  for (const auto& [name, buffer] : buffers_) {
    buffer.impl()->array = array_of(buffer.to(layout_.device));
  }
}

Weights ShardedModel::make_weights(const std::string& name, const Tensor& tensor,
                                   const Partition& partition, DType precision) const {
  const Range shard = partition.of(rank_);
  Weights weights{.name = intern(name),
                  .partition = partition,
                  .device = layout_.device,
                  .updated = layout_.stage == 0 ? partition.all() : shard,
                  .held = partition.slice(rank_ % shard_group_, shard_group_)};
  const Label label{Category::parameters, "a parameter", weights.name};
  if (quantized_of(tensor) != nullptr) {
    weights.expands_to = precision;
    weights.working = StateBuffer(places_.weights(), weights.held.count, DType::uint8, label);
    for_each_distinct_piece(
        layout_.device, weights.updated.count, StateBuffer::kPiece, [&](Range piece) {
          const int64_t begin = weights.updated.begin + piece.begin;
          const Array bytes =
              weights.working.borrow_blank({begin - weights.held.begin, piece.count});
          read_first_blocks(tensor, begin, bytes);
          weights.working.write(begin - weights.held.begin, bytes);
        });
    return weights;
  }
  weights.working = StateBuffer(places_.weights(), weights.held.count, precision, label);
  if (precision != DType::float32 && tensor.requires_grad()) {
    weights.master = StateBuffer(places_.optimizer(), weights.updated.count, DType::float32,
                                 {Category::optimizer, "the master copy", weights.name});
  }
  for_each_distinct_piece(
      layout_.device, weights.updated.count, StateBuffer::kPiece, [&](Range piece) {
        const int64_t begin = weights.updated.begin + piece.begin;
        const Array values =
            precision == DType::float32
                ? weights.working.borrow_blank({begin - weights.held.begin, piece.count})
                : allocate(piece.count, DType::float32, layout_.device, label);
        read_first_values(tensor, begin, values);
        weights.write(begin, values);
      });
  return weights;
}

std::vector<Parameter*> ShardedModel::parameters_with_gradients() const {
  std::vector<Parameter*> found = parameters_;
  std::erase_if(found, [](const Parameter* parameter) { return !parameter->gradient(); });
  return found;
}

bool ShardedModel::has_gradients() const {
  // From the back, since zero_grad() asks after each parameter that it clears from the front.
  return std::any_of(parameters_.rbegin(), parameters_.rend(), [](const Parameter* parameter) {
    return static_cast<bool>(parameter->gradient());
  });
}

}  // namespace lockstep::zero
