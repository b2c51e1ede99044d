#include "zero/pinned_copies.hpp"

#include <utility>

#include "lockstep/runtime/error.hpp"
#include "runtime/context.hpp"

namespace lockstep::zero {

PinnedCopies::~PinnedCopies() {
  try {
    finish();
  } catch (const Error&) {
    // A GPU that has failed copies no more, and reports it again at the next call.
  }
}

Event PinnedCopies::start(const Array& from, const Array& to) {
  Context& context = Context::current();
  Stream& lane = context.stream(Device::cuda, Lane::copy);
  lane.wait(context.stream(Device::cuda).record());
  under_way_ = true;
  lane.copy(View(to).address, View(from).address, from.bytes());
  return lane.record();
}

void PinnedCopies::finish() {
  if (std::exchange(under_way_, false)) {
    Context::current().stream(Device::cuda, Lane::copy).synchronize();
  }
}

}  // namespace lockstep::zero
