#include "zero/storage/activation_store.hpp"

#include <bit>

#include "autograd/recompute/offloaded_inputs.hpp"
#include "zero/storage/state_buffer.hpp"

namespace lockstep::zero {
namespace {

constexpr Label kOffloadedInput{Category::activations, "an offloaded input"};

struct StoredInput {
  StateBuffer buffer;
  int64_t count;
  std::weak_ptr<const StoredInput> earlier;  // which backward will need next

  Array fetch(Device device) const {
    Array values = allocate(count, buffer.dtype(), device, kOffloadedInput);
    buffer.read(0, values);
    if (const auto next = earlier.lock()) next->buffer.read_ahead({0, next->count});
    return values;
  }
};

}  // namespace

std::shared_ptr<const void> offload_activations_to(const Place& place) {
  if (place.offload == Offload::none) return nullptr;
  if (auto present = activation_store().lock()) return present;
  const auto latest = std::make_shared<std::weak_ptr<const StoredInput>>();
  auto store = std::make_shared<const ActivationStore>(
      [place, latest](const Array& values) -> std::function<Array()> {
        if (values.device() != place.device) return {};
        const int64_t count = values.numel();
        // The file reuses space only at the same size, and micro-batches may differ in length.
        const int64_t room = place.offload == Offload::disk
                                 ? static_cast<int64_t>(std::bit_ceil<uint64_t>(count))
                                 : count;
        const auto stored = std::make_shared<const StoredInput>(
            StoredInput{StateBuffer(place, room, values.dtype, kOffloadedInput), count, *latest});
        stored->buffer.write(0, values);
        *latest = stored;
        return [stored, device = place.device] { return stored->fetch(device); };
      });
  activation_store() = store;
  return store;
}

}  // namespace lockstep::zero
