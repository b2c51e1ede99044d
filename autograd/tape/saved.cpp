#include "autograd/tape/recompute_hooks.hpp"
#include "autograd/tape/tape_state.hpp"
#include "autograd/tape/tensor_impl.hpp"

namespace lockstep {

Saved save_tensor(const Tensor& tensor) {
  Saved saved;
  if (tape().region != nullptr) {
    saved.slot = tape().region->log_save(tensor);
  } else if (tape().replay != nullptr) {
    tape().replay->next_save(tensor);
  }
  if (!tensor.defined()) return saved;
  if (tensor.requires_grad()) saved.edge = edge_of(tensor);
  if (!saved.slot) {
    saved.array = tensor.impl()->array;
    saved.version = saved.array.storage->version;
  }
  return saved;
}

Array& restore_array(Saved& saved, const Node& user) {
  if (saved.slot && !saved.slot->array) saved.slot->region->refill();
  Array& array = saved.slot ? saved.slot->array : saved.array;
  const uint64_t version = saved.slot ? saved.slot->version : saved.version;
  if (array && array.storage->version != version) {
    check_version(*array.storage, version, user.description());
  }
  return array;
}

}  // namespace lockstep
