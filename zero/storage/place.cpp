#include "zero/storage/place.hpp"

#include "runtime/device/backend.hpp"
#include "zero/storage/scratch_file.hpp"

namespace lockstep::zero {

Places::Places(const Layout& layout)
    : device_(layout.device),
      weights_(layout.offload_params),
      gradients_(layout.offload_gradients),
      optimizer_(layout.offload_optimizer) {
  if (weights_ != Offload::disk && gradients_ != Offload::disk && optimizer_ != Offload::disk)
    return;
  file_ = holds_values(device_) ? std::make_shared<ScratchFile>(layout.offload_dir)
                                : std::make_shared<ScratchFile>();
}

int64_t Places::disk_bytes() const { return file_ ? file_->size() : 0; }

}  // namespace lockstep::zero
