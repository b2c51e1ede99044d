#include "autograd/tape/master_copy.hpp"

#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/compare.hpp"

namespace lockstep {
namespace {

Tensor same_elements_of(const Array& master, const Array& working) {
  return wrap({master.storage, working.shape, working.strides, working.offset, DType::float32});
}

Tensor evenly_spaced_sample(const Tensor& values) {
  const int64_t count = values.numel();
  return values.reshape({count}).slice(0, 0, count, count / 1024 | 1).clone();
}

}  // namespace

MasterCopy* master_copy_of(const Tensor& tensor) {
  const Array& array = array_of(tensor);
  if (array.dtype == DType::float32) return nullptr;
  auto* copy = dynamic_cast<MasterCopy*>(array.storage->provider());
  return copy != nullptr && copy->has_master() ? copy : nullptr;
}

void edit_master_of(const Tensor& tensor, FunctionRef<void(const Tensor&)> edit) {
  const NoGrad no_grad;
  const Array& working = array_of(tensor);
  master_copy_of(tensor)->edit_master(
      [&](const Array& master) { edit(same_elements_of(master, working)); });
  ++working.storage->version;
}

void copy_to_master_of(const Tensor& tensor, const Tensor& source) {
  edit_master_of(tensor, [&](const Tensor& master) {
    const Tensor before = evenly_spaced_sample(master);
    master.copy_(source);
    const Tensor after = evenly_spaced_sample(master);
    const Tensor changed = after != before;
    const Tensor rounded = logical_and(changed, after == before.to(tensor.dtype())).sum();
    // Values made in fp32 meet their rounded forerunners only by chance.
    if (holds_values(master.device()) && rounded.item<int64_t>() * 64 > after.numel()) {
      master_copy_of(tensor)->note_rounded_write();
    }
  });
}

Tensor read_master_of(const Tensor& tensor) {
  return same_elements_of(master_copy_of(tensor)->read_master(), array_of(tensor));
}

}  // namespace lockstep
