#pragma once

#include <memory>

#include "lockstep/zero/options.hpp"

namespace lockstep::zero {

class ScratchFile;

/// Where one kind of state lives.
struct Place {
  Device device = Device::cpu;
  Offload offload = Offload::none;
  std::shared_ptr<ScratchFile> file;
};

/// Where a layout puts each kind of state. All that goes to disk shares one file.
class Places {
 public:
  /// Throws InputError if that file cannot be made.
  explicit Places(const Layout& layout);

  Place weights() const { return {device_, weights_, file_}; }
  Place gradients() const { return {device_, gradients_, file_}; }
  Place optimizer() const { return {device_, optimizer_, file_}; }
  Place activations() const { return {device_, activations_, file_}; }
  int64_t disk_bytes() const;

 private:
  Device device_;
  Offload weights_;
  Offload gradients_;
  Offload optimizer_;
  Offload activations_;
  std::shared_ptr<ScratchFile> file_;
};

}  // namespace lockstep::zero
