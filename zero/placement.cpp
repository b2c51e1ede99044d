// Cuts a model into units, and fills this rank's part of each.
#include <unordered_map>
#include <unordered_set>

#include "autograd/tensor_impl.hpp"
#include "nn/lazy_parameter.hpp"
#include "nn/module_access.hpp"
#include "zero/coordinator.hpp"
#include "zero/engine_state.hpp"

namespace lockstep::zero {
namespace {

constexpr int kNoGroup = -1;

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
std::vector<Member> choose_members(EngineState& engine) {
  std::vector<ParamGroup>& groups = engine.optimizer.param_groups();
  std::unordered_map<const TensorImpl*, int> group_of;
  for (int group = 0; group < groups.size(); ++group) {
    for (const Tensor& tensor : groups[group].parameters) group_of[tensor.impl().get()] = group;
  }
  const auto units = units_by_parameter(engine.model);
  std::vector<Member> members;
  for (const auto& [name, tensor] : engine.model.named_parameters()) {
    const auto listed = group_of.extract(tensor.impl().get());
    if (tensor.impl()->sink != nullptr) {
      if (!listed) continue;
      fail<InputError>(
          "the parameter '{}' already belongs to another engine; give each engine's optimizer its "
          "own parameters",
          name);
    }
    int group = listed ? listed.mapped() : kNoGroup;
    if (!listed && engine.optimizer.takes_remaining_parameters()) {
      group = 0;
      groups[0].parameters.push_back(tensor);
    }
    if (group == kNoGroup && tensor.requires_grad()) continue;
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

Weights make_weights(const EngineState& engine, const Member& member, const Partition& partition) {
  const Layout& layout = engine.layout;
  const Range shard = partition.of(engine.rank);
  Weights weights{.name = intern(member.name),
                  .partition = partition,
                  .device = layout.device,
                  .updated = layout.stage == 0 ? partition.all() : shard,
                  .held = layout.stage == 3 ? shard : partition.all()};
  const Label label{Category::parameters, "a parameter", weights.name};
  const DType precision = engine.recipe.precision;
  weights.working = Shelf(engine.weight_place, weights.held.count, precision, label);
  if (precision != DType::float32 && member.tensor.requires_grad()) {
    weights.master = Shelf(engine.optimizer_place, weights.updated.count, DType::float32,
                           {Category::optimizer, "the master copy", weights.name});
  }
  for_each_distinct_piece(layout.device, weights.updated.count, Shelf::kPiece, [&](Range piece) {
    const int64_t begin = weights.updated.begin + piece.begin;
    const Array values =
        precision == DType::float32
            ? weights.working.borrow_blank({begin - weights.held.begin, piece.count})
            : allocate(piece.count, DType::float32, layout.device, label);
    read_first_values(member.tensor, begin, values);
    weights.write(begin, values);
  });
  return weights;
}

}  // namespace

void place_parameters(EngineState& engine) {
  Coordinator& coordinator = engine.coordinator();
  const std::vector<Member> members = choose_members(engine);
  std::unordered_map<const ModuleBase*, std::shared_ptr<Unit>> units;
  std::vector<std::shared_ptr<Unit>> in_order;
  std::vector<int> indices;
  Dealer dealer(engine.ranks);
  for (const Member& member : members) {
    std::shared_ptr<Unit>& unit = units[member.unit];
    if (!unit) in_order.push_back(unit = std::make_shared<Unit>());
    const bool whole = member.group != kNoGroup &&
                       engine.optimizer.param_groups()[member.group].rule->needs_whole_parameters();
    const int64_t elements = member.tensor.numel();
    indices.push_back(static_cast<int>(unit->weights.size()));
    unit->weights.push_back(
        make_weights(engine, member, whole ? dealer.keep_whole(elements) : dealer.split(elements)));
  }

  const Layout& layout = engine.layout;
  for (size_t i = 0; i < in_order.size(); ++i) {
    Unit& unit = *in_order[i];
    unit.on_demand =
        layout.stage == 3 && (engine.ranks > 1 || layout.offload_params != Offload::none);
    coordinator.add(in_order[i]);
    unit.expected_next = {i + 1 < in_order.size() ? unit.id + 1 : -1, i > 0 ? unit.id - 1 : -1};
  }
  for (size_t i = 0; i < members.size(); ++i) {
    const Member& member = members[i];
    engine.parameters.push_back(std::make_unique<Parameter>(
        engine, member.name, member.tensor, units[member.unit], indices[i], member.group));
  }
}

}  // namespace lockstep::zero
