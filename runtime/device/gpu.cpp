#include "runtime/device/gpu.hpp"

#include <cstdlib>

#include "runtime/fail.hpp"
#include "runtime/modules.hpp"

namespace lockstep {
namespace {

struct Search {
  Gpu* gpu = nullptr;
  std::string why;
};

Search search() {
  std::string why;
  const char* chosen = std::getenv("LOCKSTEP_CUDA_MODULE");
  if (chosen == nullptr) {
    if (!std::string_view(CUDA_LEFT_OUT).empty()) {
      return {nullptr, "this build has no CUDA back end, since " CUDA_LEFT_OUT};
    }
    // Asking the driver first spares a host without one the loading of the large libraries.
    if (load_module("libcuda.so.1", "cuInit", false, why) == nullptr) {
      return {nullptr, "this host has no NVIDIA driver (libcuda.so.1)"};
    }
  }
  const std::string path = chosen != nullptr ? chosen : beside_library("liblockstep_cuda.so");
  void* entry = load_module(path, "lockstep_gpu", false, why);
  if (entry == nullptr) {
    return {nullptr, fmt::format("the CUDA back end does not load ({}); build the target "
                                 "lockstep_cuda, and put its libraries on LD_LIBRARY_PATH",
                                 why)};
  }
  Gpu* found = reinterpret_cast<decltype(&lockstep_gpu)>(entry)();
  why = found->problem();
  return {why.empty() ? found : nullptr, why};
}

}  // namespace

Gpu* find_gpu(std::string& why) {
  static const Search result = search();
  why = result.why;
  return result.gpu;
}

Gpu& gpu() {
  std::string why;
  Gpu* found = find_gpu(why);
  if (found == nullptr) {
    fail<InputError>("the device cuda cannot be used: {}. Use the device cpu", why);
  }
  return *found;
}

}  // namespace lockstep
