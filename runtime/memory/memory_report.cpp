#include <algorithm>
#include <fstream>
#include <map>
#include <vector>

#include "lockstep/runtime/memory.hpp"
#include "runtime/fail.hpp"
#include "runtime/memory/allocator.hpp"
#include "runtime/memory/memory_advice.hpp"

namespace lockstep {
namespace {

Allocator& allocator_of(Device device) { return *current_allocator(device); }

std::vector<std::string (*)(const MemoryUse&)>& advisers() {
  static std::vector<std::string (*)(const MemoryUse&)> all;
  return all;
}

int64_t process_status_bytes(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stoll(line.substr(field.size())) * 1024;
  }
  fail("cannot read {} from /proc/self/status; is /proc mounted?", field);
}

}  // namespace

RegisterMemoryAdvice::RegisterMemoryAdvice(std::string (*advise)(const MemoryUse&)) {
  advisers().push_back(advise);
}

std::string Allocator::report_locked() const {
  std::string text =
      fmt::format("Tensors hold {} (at most {} so far):\n", format_bytes(stats_.now.total),
                  format_bytes(stats_.at_peak.total));
  for (int index = 0; index < kCategoryCount; ++index) {
    const int64_t bytes = stats_.now.by_category[index];
    if (bytes == 0) continue;
    text += fmt::format("  {:>10}  {}\n", format_bytes(bytes), to_string(Category(index)));
  }
  std::map<std::string, int64_t> by_holder;
  for (const Block* block = live_.next; block != &live_; block = block->next) {
    const Label& label = block->label;
    by_holder[describe(label.op, label.module) + ", " + to_string(label.category)] += block->bytes;
  }
  std::vector<std::pair<std::string, int64_t>> holders(by_holder.begin(), by_holder.end());
  std::ranges::stable_sort(holders, std::greater(), [](const auto& entry) { return entry.second; });
  constexpr size_t kHoldersShown = 6;
  holders.resize(std::min(holders.size(), kHoldersShown));
  if (!holders.empty()) text += "The largest holders:\n";
  for (const auto& [holder, bytes] : holders) {
    text += fmt::format("  {:>10}  {}\n", format_bytes(bytes), holder);
  }
  for (const auto advise : advisers()) text += advise(stats_.now);
  return text;
}

const char* to_string(Category category) {
  constexpr const char* kNames[kCategoryCount] = {"parameters",          "gradients",
                                                  "optimizer state",     "activations",
                                                  "gathered parameters", "communication"};
  return kNames[static_cast<int>(category)];
}

MemoryStats memory_stats(Device device) { return allocator_of(device).stats(); }
void reset_peak_memory(Device device) { allocator_of(device).reset_peak(); }
std::string memory_report(Device device) { return allocator_of(device).report(); }
void set_memory_limit(int64_t bytes, Device device) { allocator_of(device).set_limit(bytes); }

int64_t resident_bytes() { return process_status_bytes("VmRSS:"); }
int64_t peak_resident_bytes() { return process_status_bytes("VmHWM:"); }

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto value = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (value < 1024) return fmt::format("{:.1f} {}", value, unit);
    value /= 1024;
  }
  return fmt::format("{:.1f} TiB", value);
}

}  // namespace lockstep
