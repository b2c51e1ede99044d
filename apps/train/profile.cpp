#include "apps/train/profile.hpp"

#include <algorithm>

#include "lockstep/dist/job.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/file.hpp"
#include "runtime/io/held_folder.hpp"

namespace lockstep::apps {

constexpr int64_t kWarmUpSteps = 3;
constexpr int64_t kProfiledSteps = 20;

StepProfile::StepProfile(int64_t first_step, int64_t last_step, std::string folder)
    : first_(std::min(first_step + kWarmUpSteps, last_step)),
      last_(std::min(first_ + kProfiledSteps - 1, last_step)),
      folder_(std::move(folder)) {}

void StepProfile::before(int64_t step) {
  if (step != first_) return;
  all_gather("starting the profile", "");  // the hosts' clocks have nothing else in common
  profiler_.emplace();
}

std::string StepProfile::after(int64_t step) {
  if (step != last_) return "";
  const std::string table = profiler_->report(last_ - first_ + 1);
  const std::string mine = profiler_->trace_events(rank(), true);
  profiler_.reset();
  std::string trace;
  for (const std::string& events : all_gather("collecting the trace", mine)) {
    trace += (trace.empty() ? "[" : ",\n") + events;
  }
  if (rank() != 0) return "";
  replace_file(folder_ + "/trace.json", trace + "]\n");
  const std::string path = with_present_names(folder_ + "/trace.json");
  return fmt::format("steps {} to {} on rank 0:\n{}Perfetto opens {}", first_, last_, table, path);
}

}  // namespace lockstep::apps
