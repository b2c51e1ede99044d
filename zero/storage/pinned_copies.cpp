#include "zero/storage/pinned_copies.hpp"

#include <utility>

#include "lockstep/runtime/error.hpp"
#include "runtime/device/backend.hpp"

namespace lockstep::zero {

PinnedCopies::~PinnedCopies() {
  try {
    finish();
  } catch (const Error&) {
    // A GPU that has failed copies no more, and reports it again at the next call.
  }
}

Event PinnedCopies::start(const Array& from, const Array& to) {
  Stream& lane = current_stream(Device::cuda, Lane::copy);
  lane.wait(current_stream(Device::cuda).record());
  under_way_ = true;
  lane.copy(acquire(to).address, acquire(from).address, from.bytes());
  return lane.record();
}

void PinnedCopies::finish() {
  if (std::exchange(under_way_, false)) {
    current_stream(Device::cuda, Lane::copy).synchronize();
  }
}

}  // namespace lockstep::zero
