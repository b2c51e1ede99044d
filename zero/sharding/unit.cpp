#include "zero/sharding/unit.hpp"

#include "autograd/tape/arrays.hpp"
#include "autograd/tape/master_copy.hpp"
#include "kernels/copy/copy.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/dist/job.hpp"
#include "runtime/context.hpp"
#include "runtime/messages.hpp"

namespace lockstep::zero {
namespace {

Label master_label(const char* name) { return {Category::optimizer, "the master copy", name}; }

void warn_of_rounded_master(const char* name) {
  struct Warned {
    bool once = false;
  };
  if (rank() != 0 || std::exchange(rank_local<Warned>().once, true)) return;
  print_message(
      "warning: '{}' is overwritten with 16-bit values again and again, which drops the small "
      "updates that its fp32 master copy has gathered. Take the values from master_weights(), or "
      "use add_, mul_ and the like\n",
      name);
}

class WeightsProvider final : public Provider, public MasterCopy {
 public:
  WeightsProvider(std::shared_ptr<Unit> unit, int index)
      : unit_(std::move(unit)), weights_(unit_->weights[index]) {
    if (!unit_->on_demand) resident_ = weights_.working.borrow(weights_.held);
  }

  std::shared_ptr<void> acquire() override {
    if (unit_->on_demand) source().gather(unit_);
    return {whole().storage, whole().storage->address()};
  }

  void written() override {
    const Array changed = whole();  // keeps the unit gathered
    if (unit_->source != nullptr) unit_->source->wait_for_readers(weights_);
    weights_.absorb(changed);
    note_rounded_write();
  }

  void note_rounded_write() override {
    // Once may well be meant, as when weights are loaded.
    if (weights_.master && ++rounded_writes_ == 2 && holds_values(weights_.device)) {
      warn_of_rounded_master(weights_.name);
    }
  }

  bool has_master() const override { return weights_.master && unit_->source != nullptr; }

  Array read_master() override { return source().gather_master(weights_, "reading"); }

  void edit_master(FunctionRef<void(const Array&)> edit) override {
    const Array master = source().gather_master(weights_, "changing");
    edit(master);
    source().wait_for_readers(weights_);
    weights_.master.write(0, master.flat(weights_.updated.begin, weights_.updated.count));
    const Array rounded = converted(master, weights_.working.dtype(), weights_.device,
                                    Arena::compute, master_label(weights_.name));
    weights_.working.write(0, rounded.flat(weights_.held.begin, weights_.held.count));
    if (weights_.gathered) {  // a View keeps it
      kernels::launch(weights_.device, kernels::Copy{lockstep::acquire(rounded),
                                                     lockstep::acquire(weights_.gathered)});
    }
  }

 private:
  const Array& whole() const { return unit_->on_demand ? weights_.gathered : resident_; }

  UnitSource& source() const {
    if (unit_->source == nullptr) {
      fail("the parameter '{}' is sharded over a job that has ended; read it inside the job",
           weights_.name);
    }
    return *unit_->source;
  }

  std::shared_ptr<Unit> unit_;
  Weights& weights_;
  Array resident_;
  int64_t rounded_writes_ = 0;
};

}  // namespace

Array Weights::read(Range range, Arena arena) const {
  if (master) return master.borrow({range.begin - updated.begin, range.count}, arena);
  const Array values = working.borrow({range.begin - held.begin, range.count}, arena);
  return converted(values, DType::float32, device, arena, master_label(name));
}

void Weights::write(int64_t begin, const Array& values, Arena arena) const {
  if (master) master.write(begin - updated.begin, values);
  const Range range{begin - held.begin, values.numel()};
  if (working.dtype() == DType::float32) return working.write(range.begin, values);
  const Array rounded = working.borrow_blank(range, arena);
  kernels::launch(values.device(), kernels::Copy{acquire(values), acquire(rounded)});
  working.write(range.begin, rounded);
}

void Weights::require_master(const Place& place) {
  if (expands_to) fail("the parameter '{}' is quantized, so it cannot be trained; freeze it", name);
  if (master || working.dtype() == DType::float32) return;
  const StateBuffer fresh(place, updated.count, DType::float32, master_label(name));
  for_each_piece(updated.count, StateBuffer::kPiece, [&](Range piece) {
    fresh.write(piece.begin, read({updated.begin + piece.begin, piece.count}));
  });
  master = fresh;
}

void Weights::absorb(const Array& whole) const {
  working.write(0, whole.flat(held.begin, held.count));
  if (!master) return;
  // Elements that still round to their working value were not written, and keep their precision.
  const NoGrad no_grad;
  for_each_piece(updated.count, StateBuffer::kPiece, [&](Range piece) {
    const Tensor now = wrap(whole.flat(updated.begin + piece.begin, piece.count));
    const Tensor exact = wrap(master.borrow(piece));
    const Tensor unwritten = eq(exact.to(now.dtype()), now);
    const Tensor merged = where(unwritten, exact, now.to(DType::float32));
    master.write(piece.begin, array_of(merged));
  });
}

std::shared_ptr<Storage> storage_for(const std::shared_ptr<Unit>& unit, int index) {
  const Weights& weights = unit->weights[index];
  auto storage =
      std::make_shared<Storage>(std::make_shared<WeightsProvider>(unit, index), weights.device);
  storage->name = weights.name;
  return storage;
}

}  // namespace lockstep::zero
