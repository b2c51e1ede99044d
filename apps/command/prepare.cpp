#include "apps/command/config_options.hpp"
#include "apps/text/data_report.hpp"
#include "apps/text/model_settings.hpp"
#include "apps/text/objective_choice.hpp"
#include "apps/text/row_data.hpp"

namespace lockstep::command {
namespace {

int handle_prepare(const Arguments& arguments) {
  GivenConfig given = read_given_config(arguments);
  std::fputs(given.note.c_str(), stderr);
  apps::read_base_model(given.config);
  const apps::DataSettings settings = apps::read_data_settings(given.config);
  const std::shared_ptr<Objective> objective = apps::make_objective(given.config);
  if (const auto* of_rows = dynamic_cast<const RowObjective*>(objective.get())) {
    const apps::TextData rows = apps::read_row_data(settings, *of_rows).data;
    std::fputs(rows.warnings.c_str(), stderr);
    print_result(rows.description);
    return 0;
  }
  const apps::TextData data = apps::read_data(settings);
  std::fputs(data.warnings.c_str(), stderr);
  print_result(apps::report_on(data, settings.context));
  return 0;
}

const RegisterCommand prepare_command({
    "prepare",
    "Fill the token cache, and report on the data",
    with_config_options({}),
    handle_prepare,
});

}  // namespace
}  // namespace lockstep::command
