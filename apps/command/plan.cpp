#include "apps/command/config_options.hpp"
#include "lockstep/apps/planning.hpp"

namespace lockstep::command {
namespace {

using Use = Option::Use;

constexpr int64_t kMaxPlannedRanks = 1 << 14;

const ValueType speed = ValueType::number(1e-6, 1e6);

int handle_plan(const Arguments& arguments) {
  const GivenConfig given = read_given_config(arguments);
  std::fputs(given.note.c_str(), stderr);
  const PlanOptions options{static_cast<int>(arguments.integer("--ranks")),
                            arguments.has("--json"),
                            {.hosts = static_cast<int>(arguments.integer("--hosts")),
                             .tflops = arguments.number("--tflops"),
                             .link = arguments.number("--link"),
                             .network = arguments.number("--network"),
                             .latency = arguments.number("--latency")}};
  print_result(plan_report(given.config, arguments.make_task, options));
  return 0;
}

const RegisterCommand plan_command({
    "plan",
    "Predict a run's memory and traffic without running it",
    with_config_options(
        {{"--ranks", Use::optional, "The ranks of the job", ValueType::integer(1, kMaxPlannedRanks),
          "1"},
         {"--hosts", Use::optional,
          "The hosts that share them (default: one, or one for each 8 GPUs)",
          ValueType::integer(1, kMaxPlannedRanks)},
         {"--tflops", Use::optional, "What a rank sustains, for the estimate of waiting", speed},
         {"--link", Use::optional, "GB/s from a rank to the others of its host", speed},
         {"--network", Use::optional, "GB/s from a rank to other hosts", speed},
         {"--latency", Use::optional, "Microseconds for each message", speed},
         {"--json", Use::flag, "Print JSON"}}),
    handle_plan,
    Serves::any_task,
});

}  // namespace
}  // namespace lockstep::command
