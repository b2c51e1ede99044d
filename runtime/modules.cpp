#include "runtime/modules.hpp"

#include <dlfcn.h>

namespace lockstep {

std::string beside_library(const std::string& file) {
  static const char kInThisLibrary = 0;
  Dl_info library{};
  dladdr(&kInThisLibrary, &library);
  const std::string path = library.dli_fname != nullptr ? library.dli_fname : "";
  return path.substr(0, path.rfind('/') + 1) + file;
}

void* load_module(const std::string& path, const char* entry, bool global, std::string& why) {
  void* module = dlopen(path.c_str(), RTLD_NOW | (global ? RTLD_GLOBAL : RTLD_LOCAL));
  void* function = module != nullptr ? dlsym(module, entry) : nullptr;
  if (function == nullptr) why = dlerror();
  return function;
}

}  // namespace lockstep
