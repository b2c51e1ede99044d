#pragma once

#include <string>

#include "runtime/device/backend.hpp"

namespace lockstep {

/// What the CUDA module offers besides the kernels, which register themselves as it loads.
class Gpu : public Backend {
 public:
  /// Why it cannot be used; empty if it can.
  virtual std::string problem() const = 0;
  /// Such as "NVIDIA H100 (sm_90, 79.1 GiB)".
  virtual std::string name() const = 0;
  /// Equal in two processes only if they use the same card.
  virtual std::string identity() const = 0;
  /// How many cards the process could have chosen from.
  virtual int visible_count() const = 0;
  /// These three decide the bits of results. Libraries choose algorithms by the count of
  /// multiprocessors too.
  virtual std::string build() const = 0;
  virtual std::string architecture() const = 0;
  virtual std::string math_libraries() const = 0;
  /// The versions of the driver and the libraries.
  virtual std::string libraries() const = 0;
};

/// This process's GPU, or null with the reason in `why`. The first call loads the CUDA module, or
/// the one that LOCKSTEP_CUDA_MODULE names.
Gpu* find_gpu(std::string& why);

/// Throws InputError where there is none.
Gpu& gpu();

}  // namespace lockstep

/// The module's entry point.
extern "C" lockstep::Gpu* lockstep_gpu();
