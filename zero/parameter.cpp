#include "zero/parameter.hpp"

#include <numeric>

#include "autograd/tensor_impl.hpp"
#include "kernels/copy.hpp"
#include "runtime/spans.hpp"
#include "zero/coordinator.hpp"
#include "zero/engine_state.hpp"
#include "zero/parcels.hpp"

namespace lockstep::zero {
namespace {

// What grad() returns. A change to it would be lost, so it refuses one.
class GradientCopy final : public Provider {
 public:
  GradientCopy(Array values, const char* name) : values_(std::move(values)), name_(name) {}

  std::shared_ptr<void> acquire() override { return {values_.storage, values_.storage->address()}; }
  void written() override {
    fail(
        "grad() of '{}' is a copy of its engine's sum, so changing it would not reach the step. "
        "Clip with Recipe::clip, change gradients in a hook, or change a clone()",
        name_);
  }

 private:
  Array values_;
  const char* name_;
};

}  // namespace

Parameter::Parameter(EngineState& engine, std::string name, Tensor tensor,
                     std::shared_ptr<Unit> unit, int index, int group)
    : engine(engine),
      name(std::move(name)),
      tensor(std::move(tensor)),
      unit(std::move(unit)),
      index(index),
      group(group) {
  TensorImpl& impl = impl_of(this->tensor);
  ++impl.array.storage->version;  // graphs made so far would feed the wrong place
  ++impl.rewrites;                // and views made so far would never see an update
  impl.array =
      Array::over(storage_for(this->unit, index), impl.array.shape, weights().working.dtype());
  impl.grad = {};
  impl.sink = this;
}

Parameter::~Parameter() { tensor.impl()->sink = nullptr; }

Range Parameter::shard() const { return weights().partition.of(engine.rank); }

void Parameter::accumulate(int pass, std::vector<Term> terms) {
  const Span span("adding gradients in order");
  if (pass >= accumulators.size()) accumulators.resize(pass + 1);
  accumulators[pass].add(std::move(terms), engine.gradient_place, weights().name);
}

void Parameter::close_accumulators(int first_pass, float factor) {
  OrderedSum total;
  for (size_t pass = first_pass; pass < accumulators.size(); ++pass) {
    if (!accumulators[pass]) continue;
    if (total) {
      total.add(std::move(accumulators[pass]));
    } else {
      total = std::move(accumulators[pass]);
    }
  }
  accumulators.clear();
  if (!total) return;
  if (sum) {
    sum.add(std::move(total), normaliser, factor);
    normaliser = 1;
  } else {
    sum = std::move(total);
    normaliser = factor;
  }
}

void Parameter::clear_gradient() {
  sum = {};
  normaliser = 1;
}

Array Parameter::gather_gradient() const {
  const Partition& partition = weights().partition;
  const Device device = engine.layout.device;
  Array whole = allocate(partition.all().count, DType::float32, device,
                         {Category::communication, "a whole gradient", weights().name});
  const Array mine = whole.flat(shard().begin, shard().count);
  sum.values().read(0, mine);
  if (sum.pending_factor() != 1) {
    kernels::launch(device, kernels::Fold{mine, {}, 1, mine, sum.pending_factor()});
  }
  share_shards({{&partition, whole}});
  return whole;
}

void Parameter::require_optimizer_state() {
  weights().require_master(engine.optimizer_place);
  const size_t wanted = engine.optimizer.param_groups().at(group).rule->state_names().size();
  while (optimizer_state.size() < wanted) {
    const Shelf state(engine.optimizer_place, weights().updated.count, DType::float32,
                      {Category::optimizer, "the optimizer", weights().name});
    const Arena arena = engine.update_arena();
    state.in_pieces(
        [&](Range piece) {
          const Array values = state.borrow_blank(piece, arena);
          kernels::launch(values.device(), kernels::Fill{values, 0});
          state.write(piece.begin, values);
        },
        arena);
    optimizer_state.push_back(state);
  }
}

void Parameter::receive(Array contribution) {
  engine.coordinator().router().receive(*this, std::move(contribution));
}

Tensor Parameter::gradient() {
  engine.coordinator().world().meet(fmt::format("reading the gradient of '{}'", name));
  if (!sum) return {};
  const Array whole = gather_gradient();
  kernels::launch(whole.device(), kernels::Fold{whole, {}, 1, whole, normaliser});
  auto copy = std::make_shared<GradientCopy>(whole, weights().name);
  return wrap(Array::over(std::make_shared<Storage>(std::move(copy), whole.device()),
                          tensor.shape(), DType::float32));
}

void Parameter::zero_grad() { engine.coordinator().router().zero_grad(*this); }

void share_shards(const std::vector<std::pair<const Partition*, Array>>& wholes) {
  dist::World& world = *dist::World::current();
  std::vector<int> everyone(world.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  Parcels parcels(world);
  for (const auto& [partition, whole] : wholes) {
    const Range mine = partition->of(world.rank());
    parcels.send_to(everyone, whole.flat(mine.begin, mine.count));
    parcels.receive_shards(whole, *partition);
  }
  if (const auto transfer = parcels.start()) wait_for(*transfer);
}

}  // namespace lockstep::zero
