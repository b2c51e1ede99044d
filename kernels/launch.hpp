// The one interface between ops and back ends. A kernel is a struct of views and scalars, with a
// `kName`. Ops check the arguments and allocate every output and workspace, so that the shape-only
// device sees all memory. A back end registers a function for each struct, beside its code.
#pragma once

#include "lockstep/runtime/view.hpp"

namespace lockstep {
class Stream;
}

namespace lockstep::kernels {

template <class Kernel>
using Implementation = void (*)(const Kernel&, Stream&);

template <class Kernel>
inline Implementation<Kernel> implementations[2] = {};

/// At namespace scope: `const Register<Copy> registered(Device::cpu, copy);`
template <class Kernel>
struct Register {
  Register(Device device, Implementation<Kernel> function) {
    implementations<Kernel>[static_cast<int>(device)] = function;
  }
};

template <class Kernel>
constexpr bool kCountsOperations = requires(const Kernel& kernel) {
  kernel.operations();
};

Stream& compute_stream(Device device);
void count_kernel_operations(double operations);
[[noreturn]] void fail_missing_kernel(const char* name, Device device);

/// Queues the kernel on the rank's compute stream for `device`. One whose speed is measured in
/// floating-point operations has a method operations(), which the profiler counts.
template <class Kernel>
void launch(Device device, const Kernel& kernel) {
  if constexpr (kCountsOperations<Kernel>) count_kernel_operations(kernel.operations());
  if (device == Device::meta) return;
  const Implementation<Kernel> function = implementations<Kernel>[static_cast<int>(device)];
  if (function == nullptr) fail_missing_kernel(Kernel::kName, device);
  function(kernel, compute_stream(device));
}

}  // namespace lockstep::kernels
