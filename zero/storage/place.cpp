#include "zero/storage/place.hpp"

#include <algorithm>

#include "runtime/device/backend.hpp"
#include "zero/storage/scratch_file.hpp"

namespace lockstep::zero {

Places::Places(const Layout& layout)
    : device_(layout.device),
      weights_(layout.offload_params),
      gradients_(layout.offload_gradients),
      optimizer_(layout.offload_optimizer),
      activations_(layout.offload_activations) {
  if (std::max({weights_, gradients_, optimizer_, activations_}) != Offload::disk) return;
  file_ = holds_values(device_) ? std::make_shared<ScratchFile>(layout.offload_dir)
                                : std::make_shared<ScratchFile>();
}

int64_t Places::disk_bytes() const { return file_ ? file_->size() : 0; }

}  // namespace lockstep::zero
