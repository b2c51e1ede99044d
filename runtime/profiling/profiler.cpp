#include "lockstep/runtime/profiler.hpp"

#include <algorithm>
#include <chrono>
#include <map>
#include <vector>

#include "runtime/context.hpp"
#include "runtime/device/backend.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"
#include "runtime/profiling/spans.hpp"

namespace lockstep {
namespace {

// The steady clock is common to the ranks of a host, so their traces line up.
double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

const char* name_of(Phase phase) {
  constexpr const char* kNames[] = {"forward", "recompute", "backward", "engine"};
  return kNames[static_cast<int>(phase)];
}

std::string json_text(std::string_view text) {
  std::string quoted = "\"";
  for (char c : text) {
    const bool is_special = c == '"' || c == '\\' || static_cast<unsigned char>(c) < ' ';
    quoted += is_special ? fmt::format("\\u{:04x}", static_cast<int>(c)) : std::string(1, c);
  }
  return quoted + "\"";
}

Profiler::Recording*& active_recording() { return rank_local<ActiveRecording>().recording; }

struct OperationCount {
  double operations = 0;
};

struct Cost {
  double seconds = 0;  // without that of inner spans
  double operations = 0;
  double bytes = 0;
  int64_t calls = 0;
};

}  // namespace

struct Profiler::Recording {
  struct Entry {
    const char* name;
    const char* module;
    Phase phase;
    double begin;
    double end = 0;
    Cost cost;
  };

  double begin = now();
  std::vector<Entry> entries;
  std::vector<size_t> open;
};

void begin_span(const char* name, Phase phase) {
  active_recording()->open.push_back(active_recording()->entries.size());
  active_recording()->entries.push_back({name, Context::current().label.module, phase, now()});
}

void end_span() noexcept {
  if (active_recording() == nullptr || active_recording()->open.empty()) return;
  if (default_device() == Device::cuda) {
    try {
      current_stream(Device::cuda).synchronize();
    } catch (const Error& error) {
      print_message("while profiling: {}\n", error.what());
    }
  }
  auto& [begin, entries, open] = *active_recording();
  auto& entry = entries[open.back()];
  open.pop_back();
  entry.end = now();
  entry.cost.seconds += entry.end - entry.begin;
  if (!open.empty()) entries[open.back()].cost.seconds -= entry.end - entry.begin;
}

double operations_so_far() { return rank_local<OperationCount>().operations; }

void count_operations(double operations) {
  rank_local<OperationCount>().operations += operations;
  if (active_recording() == nullptr || active_recording()->open.empty()) return;
  active_recording()->entries[active_recording()->open.back()].cost.operations += operations;
}

void count_bytes(int64_t bytes) {
  if (active_recording() == nullptr || active_recording()->open.empty()) return;
  active_recording()->entries[active_recording()->open.back()].cost.bytes +=
      static_cast<double>(bytes);
}

Profiler::Profiler() : recording_(std::make_unique<Recording>()) {
  if (active_recording() != nullptr) fail("this rank already has a Profiler; use that one");
  active_recording() = recording_.get();
}

Profiler::~Profiler() { active_recording() = nullptr; }

std::string Profiler::report(int64_t steps) const {
  const double elapsed = now() - recording_->begin;
  std::map<std::string, Cost> totals;
  Cost between{elapsed};
  for (const auto& [name, module, phase, begin, end, cost] : recording_->entries) {
    Cost& total =
        totals[phase == Phase::engine ? name : fmt::format("{}, {}", name, name_of(phase))];
    total = {total.seconds + cost.seconds, total.operations + cost.operations,
             total.bytes + cost.bytes, total.calls + 1};
    between.seconds -= cost.seconds;
  }
  totals["between ops: data, the tape, the program"] = between;
  std::vector<std::pair<std::string, Cost>> rows(totals.begin(), totals.end());
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.seconds; });

  const auto per_step = static_cast<double>(std::max<int64_t>(steps, 1));
  std::string text = fmt::format("{:>10}{:>7}{:>8}{:>15}\n", "ms a step", "share", "calls", "rate");
  for (const auto& [name, cost] : rows) {
    std::string rate;
    if (cost.operations > 0) {
      rate = fmt::format("{:.0f} GFLOP/s", cost.operations / cost.seconds / 1e9);
    } else if (cost.bytes > 0) {
      rate = fmt::format("{:.1f} GB/s", cost.bytes / cost.seconds / 1e9);
    }
    text += fmt::format("{:>10.3f}{:>6.1f}%{:>8.0f}{:>15}  {}\n", 1e3 * cost.seconds / per_step,
                        100 * cost.seconds / elapsed, static_cast<double>(cost.calls) / per_step,
                        rate, name);
  }
  return text + fmt::format("{:>10.3f}{:>32}in all\n", 1e3 * elapsed / per_step, "");
}

std::string Profiler::trace_events(int rank, bool from_own_start) const {
  const double origin = from_own_start ? recording_->begin : 0;
  std::string events = fmt::format(
      R"({{"name":"process_name","ph":"M","pid":{0},"args":{{"name":"rank {0}"}}}})", rank);
  for (const auto& [name, module, phase, begin, end, cost] : recording_->entries) {
    if (end == 0) continue;
    events += fmt::format(
        ",\n"
        R"({{"name":{},"cat":"{}","ph":"X","pid":{},"tid":0,"ts":{:.3f},"dur":{:.3f},"args":{{"module":{}}}}})",
        json_text(name), name_of(phase), rank, 1e6 * (begin - origin), 1e6 * (end - begin),
        json_text(module));
  }
  return events;
}

}  // namespace lockstep
