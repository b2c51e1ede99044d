#include "runtime/memory/host_memory.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>

namespace lockstep {
namespace {

constexpr int64_t kNoMemoryLimit = INT64_MAX / 4;

int64_t in_meminfo(const char* field) {
  std::ifstream file("/proc/meminfo");
  std::string name;
  for (int64_t kib = 0; file >> name >> kib; file.ignore(std::numeric_limits<int>::max(), '\n')) {
    if (name == field) return kib << 10;
  }
  return kNoMemoryLimit;
}

/// The least that a file of this process's control group has, or of one around it.
int64_t least_in_control_groups(const char* file, const char* used_file = nullptr) {
  std::string group;
  std::getline(std::ifstream("/proc/self/cgroup"), group);
  group = group.starts_with("0::/") ? group.substr(3) : "";
  int64_t least = kNoMemoryLimit;
  for (;; group.resize(group.rfind('/'))) {
    const std::string folder = "/sys/fs/cgroup" + group + "/";
    int64_t used = 0;
    if (used_file != nullptr) std::ifstream(folder + used_file) >> used;
    if (int64_t limit = 0; std::ifstream(folder + file) >> limit)
      least = std::min(least, limit - used);
    if (group.empty()) return least;
  }
}

}  // namespace

int64_t host_memory_bytes() {
  return std::min(in_meminfo("MemTotal:"), least_in_control_groups("memory.max")) +
         std::min(in_meminfo("SwapTotal:"), least_in_control_groups("memory.swap.max"));
}

int64_t spare_host_bytes() {
  return std::min(in_meminfo("MemAvailable:"),
                  least_in_control_groups("memory.max", "memory.current"));
}

int64_t process_memory_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_AS, &limit);
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, kNoMemoryLimit));
}

}  // namespace lockstep
