#include "autograd/tape/master_copy.hpp"

#include "lockstep/autograd/grad.hpp"

namespace lockstep {
namespace {

Tensor same_elements_of(const Array& master, const Array& working) {
  return wrap({master.storage, working.shape, working.strides, working.offset, DType::float32});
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

Tensor read_master_of(const Tensor& tensor) {
  return same_elements_of(master_copy_of(tensor)->read_master(), array_of(tensor));
}

}  // namespace lockstep
