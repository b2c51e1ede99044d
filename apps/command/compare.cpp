#include "lockstep/apps/compare.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "apps/command/command.hpp"
#include "apps/train/progress_bar.hpp"
#include "data/text/own_output.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/file.hpp"

namespace lockstep::command {
namespace {

using Use = Option::Use;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool terminal_has_graphics() {
  std::string locale;
  for (const char* name : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    if (locale.empty()) locale = variable(name);
  }
  const bool is_utf8 = locale.ends_with("UTF-8") || locale.ends_with("utf8");
  return isatty(STDOUT_FILENO) != 0 && is_utf8 && variable("TERM") != "dumb" &&
         variable("NO_COLOR").empty();
}

void save(const std::string& path, const std::string& content) {
  std::ofstream file(path, std::ios::binary);
  if (file << content << std::flush) return;
  const std::string cause = std::strerror(errno);
  if (std::error_code stays;
      file.is_open() && is_regular_file(std::filesystem::symlink_status(path, stays)))
    std::filesystem::remove(path, stays);
  fail<InputError>("cannot write {}: {}. Name another file.", path, cause);
}

void refuse_to_overwrite_a_run(const Arguments& arguments, const std::string& option) {
  std::error_code is_absent;
  for (const std::string& run : arguments.values.at("RUNS")) {
    if (!std::filesystem::equivalent(run, arguments.text(option), is_absent)) continue;
    fail<InputError>("{} would overwrite {}, which is being compared. Name another file.", option,
                     run);
  }
  const std::string path = arguments.text(option);
  if (FileVersion::of(path).bytes == 0 ||
      std::filesystem::equivalent(path, "/dev/stdout", is_absent))
    return;
  if (!is_comparison_file(path)) {
    fail<InputError>(
        "{} would overwrite {}, which is no page or picture of an earlier comparison. Name another "
        "file.",
        option, path);
  }
}

int handle_compare(const Arguments& arguments) {
  for (const char* option : {"--html", "--svg"}) refuse_to_overwrite_a_run(arguments, option);
  CompareOptions options{.loss_column = arguments.text("--column")};
  if (arguments.has("--tolerance")) options.tolerance = arguments.number("--tolerance");
  const Comparison comparison(arguments.values.at("RUNS"), options);
  std::fputs(comparison.notes().c_str(), stderr);
  if (arguments.has("--html")) save(arguments.text("--html"), comparison.html());
  if (arguments.has("--svg")) save(arguments.text("--svg"), comparison.svg());
  if (!arguments.has("--no-plot")) {
    print_result(comparison.plot(apps::terminal_columns(STDOUT_FILENO), terminal_has_graphics()) +
                 "\n");
  }
  print_result(comparison.report());
  return comparison.agree() ? 0 : 1;
}

const RegisterCommand compare_command({
    "compare",
    "Say whether, where and why runs differ",
    {{"RUNS", Use::repeated,
      "Two or more run folders or other trainers' logs, or a folder of runs"},
     {"--tolerance", Use::optional, "The largest gap between losses that counts as agreement",
      ValueType::number(0)},
     {"--column", Use::optional, "The loss's column in other trainers' logs"},
     {"--html", Use::optional, "Write a page of curves to this file"},
     {"--svg", Use::optional, "Write a picture of the losses to this file"},
     {"--no-plot", Use::flag, "Leave out the curves in the terminal"}},
    handle_compare,
    Serves::any_task,
});

}  // namespace
}  // namespace lockstep::command
