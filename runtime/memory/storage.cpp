#include "runtime/memory/storage.hpp"

#include "runtime/context.hpp"
#include "runtime/memory/allocator.hpp"

namespace lockstep {

Storage::Storage(int64_t bytes, Device device, Arena arena)
    : serial(Context::current().storages_made++),
      device_(arena == Arena::host && device == Device::cuda ? Device::cpu : device) {
  allocator_ = current_allocator(device, arena);
  allocator_->allocate(block_, bytes, Context::current().label);
}

Storage::Storage(std::shared_ptr<Provider> provider, Device device)
    : serial(Context::current().storages_made++), device_(device), provider_(std::move(provider)) {}

Storage::~Storage() {
  if (allocator_) allocator_->free(block_);
}

void Storage::relabel(const Label& label) {
  if (allocator_) allocator_->relabel(block_, label);
}

}  // namespace lockstep
