// A subcommand describes itself as data, so that only command_line.cpp compiles CLI11.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "lockstep/apps/trainer.hpp"

namespace lockstep::command {

constexpr int64_t kMaxRanks = 1'000'000;

struct Option {
  enum class Use { optional, required, repeated, flag };

  std::string name;  // "--ranks", or "CONFIG" for a positional one
  Use use = Use::optional;
  std::string help;
  ValueType type = ValueType::text();
  std::string default_value;
};

/// What the command line gave, checked against each option's type.
struct Arguments {
  int argc = 0;
  char** argv = nullptr;
  std::map<std::string, std::vector<std::string>> values;  // by the option's name
  TaskFactory make_task;                                   // the user's, or language_modeling_task

  bool has(const std::string& name) const { return !values.at(name).empty(); }
  /// An option that was not given and has no default reads as empty, or as 0.
  std::string text(const std::string& name) const { return has(name) ? values.at(name)[0] : ""; }
  int64_t integer(const std::string& name) const { return has(name) ? std::stoll(text(name)) : 0; }
  double number(const std::string& name) const { return std::strtod(text(name).c_str(), nullptr); }
};

/// A user's program, which has a Task of its own, offers only those that serve any.
enum class Serves { text, any_task };

struct Command {
  std::string name;
  std::string help;
  std::vector<Option> options;
  /// Returns the exit status. An InputError gives 2, and any other exception 3.
  std::function<int(const Arguments&)> run;
  Serves serves = Serves::text;
};

/// Adds a subcommand. Define one at namespace scope.
struct RegisterCommand {
  explicit RegisterCommand(const Command& command);
};

/// By name.
const std::map<std::string, Command>& all_commands();

/// Writes a result to standard output at once, and throws if that fails.
void print_result(const std::string& text);

}  // namespace lockstep::command
