#include "apps/command/config_options.hpp"
#include "lockstep/apps/planning.hpp"

namespace lockstep::command {
namespace {

using Use = Option::Use;

constexpr int64_t kMaxPlannedRanks = 1 << 14;

int handle_plan(const Arguments& arguments) {
  const GivenConfig given = read_given_config(arguments);
  std::fputs(given.note.c_str(), stderr);
  const PlanOptions options{static_cast<int>(arguments.integer("--ranks")),
                            arguments.has("--json")};
  print_result(plan_report(given.config, arguments.make_task, options));
  return 0;
}

const RegisterCommand plan_command({
    "plan",
    "Predict a run's memory without allocating it",
    with_config_options({{"--ranks", Use::optional, "The ranks of the job",
                          ValueType::integer(1, kMaxPlannedRanks), "1"},
                         {"--json", Use::flag, "Print JSON"}}),
    handle_plan,
    Serves::any_task,
});

}  // namespace
}  // namespace lockstep::command
