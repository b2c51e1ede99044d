#pragma once

#include "runtime/half.hpp"
#include "tests/cuda/emulation/device.hpp"

namespace lockstep::emulation {

/// Floating-point elements at an address.
struct Numbers {
  const void* address;
  DType dtype;

  double operator[](int64_t i) const {
    if (dtype == DType::float32) return *at<float>(i);
    return dtype == DType::float16 ? static_cast<float>(*at<Float16>(i))
                                   : static_cast<float>(*at<BFloat16>(i));
  }

  void set(int64_t i, double exact) const {
    const auto value = static_cast<float>(exact);
    if (dtype == DType::float32) *at<float>(i) = value;
    if (dtype == DType::float16) *at<Float16>(i) = Float16(value);
    if (dtype == DType::bfloat16) *at<BFloat16>(i) = BFloat16(value);
  }

  void require_on_device(int64_t count, size_t alignment, const char* what) const {
    require_device_memory(address, count * element_size(dtype), alignment, what);
  }

  template <class T>
  T* at(int64_t i) const {
    return static_cast<T*>(const_cast<void*>(address)) + i;
  }
};

/// Stands for a library's use of its workspace.
void scribble(void* workspace, size_t bytes, cudaStream_t stream);

/// Whether LOCKSTEP_EMULATION_REFUSES is set: the libraries then offer nothing optional.
bool libraries_refuse();

}  // namespace lockstep::emulation
