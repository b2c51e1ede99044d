#include "autograd/recompute/offloaded_inputs.hpp"

#include <algorithm>

#include "runtime/context.hpp"

namespace lockstep {

std::weak_ptr<const ActivationStore>& activation_store() {
  return rank_local<std::weak_ptr<const ActivationStore>>();
}

void OffloadedInputs::take_from(std::vector<Saved>& inputs) {
  const auto store = activation_store().lock();
  for (size_t index = 0; store && index < inputs.size(); ++index) {
    Array& array = inputs[index].array;
    // It must come back with the same strides and alignment, by which a GPU may choose its kernels.
    if (!array || !is_floating(array.dtype) || array.shape.size() < 2 || array.numel() == 0 ||
        array.offset != 0 || !array.is_contiguous() || array.storage->provider() != nullptr) {
      continue;
    }
    auto fetch = (*store)(array.flat());
    if (!fetch) continue;
    entries_.push_back({index, array.storage->serial, array.storage, std::move(fetch)});
    array.storage = nullptr;
  }
}

bool OffloadedInputs::has(const Storage& storage) const {
  return std::ranges::count(entries_, storage.serial, &Entry::serial) > 0;
}

Saved OffloadedInputs::brought_back(size_t index, Saved input) const {
  const auto entry = std::ranges::find(entries_, index, &Entry::index);
  if (entry == entries_.end()) return input;
  // An input that lives on elsewhere is used and checked as without offload.
  input.array.storage = entry->original.lock();
  if (input.array.storage) return input;
  input.array.storage = entry->fetch().storage;
  input.version = input.array.storage->version;
  return input;
}

}  // namespace lockstep
