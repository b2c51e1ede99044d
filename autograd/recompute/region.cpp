#include "autograd/recompute/region.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "autograd/recompute/same_values.hpp"
#include "autograd/tape/tape_state.hpp"
#include "autograd/tape/tensor_impl.hpp"
#include "runtime/context.hpp"
#include "runtime/scoped_value.hpp"

namespace lockstep {

namespace detail {

Region::Region(const std::vector<Tensor>& inputs, Function function)
    : function_(std::move(function)),
      user_("checkpoint", Context::current().label.module),
      random_(Context::current().random),
      outer_(static_cast<Region*>(tape().region)),
      first_storage_(Context::current().storages_made),
      outermost_first_storage_(outer_ != nullptr ? outer_->outermost_first_storage_
                                                 : first_storage_) {
  for (const Tensor& input : inputs) inputs_.push_back(save_tensor(input));
  for (const Tensor& input : inputs) {
    if (input.defined()) argument_storages_.push_back(array_of(input).storage->serial);
  }

  if (outer_ == nullptr && tape().replay == nullptr) offloaded_.take_from(inputs_);
  tape().region = this;
}

void Region::close() { tape().region = outer_; }

void Region::log_op(const char* name, std::span<const Tensor> inputs) {
  LoggedOp& op = ops_.emplace_back(LoggedOp{name, {}});
  for (const Tensor& input : inputs) {
    op.needs_grad.push_back(input.defined() && input.requires_grad());
    if (!input.defined()) continue;
    const Array& array = array_of(input);
    if (array.storage->serial < first_storage_ &&
        std::ranges::count(argument_storages_, array.storage->serial) == 0) {
      op.outer_operands.emplace_back(op.needs_grad.size() - 1, array);
    }
  }
  first_storage_of_op_ = Context::current().storages_made;
}

void Region::log_number(double value) {
  if (!ops_.empty()) ops_.back().numbers.push_back(value);
}

void Region::note_use(const Storage& storage) {
  for (Region* region = this; region != nullptr && storage.serial < region->first_storage_;
       region = region->outer_) {
    Used& used = region->older_storages_[storage.serial];
    if (!used.in_grad_mode) used = {storage.version, tape().grad_enabled};
  }
}

void Region::forget_use(const Storage& storage) {
  for (Region* region = this; region != nullptr; region = region->outer_) {
    region->older_storages_.erase(storage.serial);
  }
}

std::shared_ptr<Slot> Region::log_save(const Tensor& tensor) {
  std::shared_ptr<Slot> slot;
  if (tensor.defined()) {
    const Storage& storage = *array_of(tensor).storage;
    const Region* outermost = this;
    while (outermost->outer_ != nullptr) outermost = outermost->outer_;
    if ((storage.serial >= outermost_first_storage_ && storage.provider() == nullptr) ||
        outermost->offloaded_.has(storage)) {
      slot = std::make_shared<Slot>(Slot{shared_from_this(), tensor.shape()});
      // What the op itself made may be a workspace, with parts that are never set.
      if (!ops_.empty() && storage.serial < first_storage_of_op_) {
        slot->sample = hash_of_sample(array_of(tensor));
      }
    }
  }
  saves_.push_back(slot);
  return slot;
}

void Region::refill() {
  std::vector<Tensor> inputs;
  for (const Saved& input : inputs_) {
    Saved saved = offloaded_.brought_back(inputs.size(), input);
    const Array& array = restore_array(saved, user_);
    inputs.push_back(array ? wrap(array) : Tensor());
    if (!saved.edge.node) continue;
    inputs.back().impl()->edge = saved.edge;
    inputs.back().impl()->leaf_requires_grad = saved.edge.node->is_leaf;
  }
  if (tape().refilled != nullptr) tape().refilled->push_back(weak_from_this());

  Context& context = Context::current();
  Replay replay(*this);
  const ScopedValue replaying(tape().replay, &replay);
  const ScopedValue no_region(tape().region, nullptr);
  const ScopedValue recording(tape().grad_enabled, true);
  const ScopedValue random(context.random, random_);
  const ScopedValue label(context.label, {.module = user_.module});
  try {
    function_(inputs);
  } catch (const Replay::Complete&) {
    return;
  }
  replay.fail_different("it ended early");
}

void Region::empty_slots() {
  for (const auto& weak : saves_) {
    if (const auto slot = weak.lock()) slot->array = {};
  }
}

RecomputeScope::RecomputeScope(const std::vector<Tensor>& inputs,
                               std::function<void(const std::vector<Tensor>&)> replay) {
  if (tape().grad_enabled) region_ = std::make_shared<Region>(inputs, std::move(replay));
}

RecomputeScope::~RecomputeScope() {
  if (region_) region_->close();
}

}  // namespace detail

Replay::Replay(detail::Region& region)
    : region_(region),
      first_node_(Node::next_sequence()),
      first_storage_(Context::current().storages_made),
      saves_needed_(region.saves_.size()) {
  while (saves_needed_ > 0 && region.saves_[saves_needed_ - 1].expired()) --saves_needed_;
}

Replay::~Replay() {
  for (auto change = switched_.rbegin(); change != switched_.rend(); ++change) {
    change->first.impl()->leaf_requires_grad = change->second;
  }
}

const std::vector<bool>& Replay::next_op(const char* name, std::span<const Tensor> inputs) {
  if (ops_done_ == region_.ops_.size()) fail_different(fmt::format("it went on to {}", name));
  const auto& original = region_.ops_[ops_done_++];
  if (std::strcmp(original.name, name) != 0 || original.needs_grad.size() != inputs.size()) {
    fail_different(fmt::format("it ran {} in place of {}", name, original.name));
  }
  for (const auto& [index, before] : original.outer_operands) {
    if (inputs[index].defined()) {
      const Array& now = array_of(inputs[index]);
      if (!original.needs_grad[index] && reads_same_part(name, before, now)) continue;
      if (have_same_values(before, now)) continue;
    }
    fail_different(fmt::format("{} got another tensor as its input {}", name, index));
  }
  numbers_done_ = 0;
  return original.needs_grad;
}

void Replay::next_number(double value) {
  if (ops_done_ == 0) return;
  const auto& original = region_.ops_[ops_done_ - 1];
  if (numbers_done_ == original.numbers.size()) return;
  const double before = original.numbers[numbers_done_++];
  if (std::bit_cast<uint64_t>(before) == std::bit_cast<uint64_t>(value)) return;
  fail_different(fmt::format("{} got the number {} in place of {}", original.name, value, before));
}

void Replay::next_save(const Tensor& tensor) {
  if (saves_done_ >= saves_needed_) throw Complete();
  if (const auto slot = region_.saves_[saves_done_++].lock()) {
    if (!tensor.defined() || tensor.shape() != slot->shape) {
      fail_different(fmt::format("a tensor no longer has the shape {}", slot->shape));
    }
    if (slot->sample && slot->sample != hash_of_sample(array_of(tensor))) {
      const char* op = ops_done_ > 0 ? region_.ops_[ops_done_ - 1].name : "an op";
      fail_different(fmt::format("an input of {} has other values", op));
    }
    slot->array = array_of(tensor);
    slot->version = slot->array.storage->version;
  }
  if (saves_done_ == saves_needed_) throw Complete();
}

void Replay::check_use(const Storage& storage) const {
  const auto used = region_.older_storages_.find(storage.serial);
  if (used == region_.older_storages_.end() || used->second.version == storage.version) return;
  check_version(storage, used->second.version, region_.user_.description());
}

void Replay::check_write(const Storage& storage) const {
  if (storage.serial >= first_storage_) return;
  fail(
      "{} changes a tensor from outside in place, and would do so again when it is recomputed. "
      "Skip the change while is_recomputing(), or change a clone()",
      region_.user_.description());
}

void Replay::fail_different(const std::string& difference) const {
  fail(
      "{} did not repeat itself when it was recomputed: {}. It must depend on its inputs alone, "
      "make what it caches under NoGrad, and keep its weights, its settings and its train or eval "
      "mode until backward",
      region_.user_.description(), difference);
}

void Replay::restore_requires_grad_afterwards(const Tensor& leaf) {
  switched_.emplace_back(leaf, leaf.impl()->leaf_requires_grad);
}

bool is_recomputing() { return tape().replay != nullptr; }

}  // namespace lockstep
