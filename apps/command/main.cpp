#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstring>

#include "apps/command/command.hpp"
#include "apps/config/words.hpp"
#include "lockstep/apps/version.hpp"
#include "runtime/fail.hpp"

namespace lockstep::command {
namespace {

constexpr int kBadInput = 2;
constexpr int kFailed = 3;

std::map<std::string, Command>& commands() {
  static std::map<std::string, Command> by_name;
  return by_name;
}

void declare(CLI::App& parser, const Option& option) {
  if (option.use == Option::Use::flag) {
    parser.add_flag(option.name)->description(option.help);
    return;
  }
  CLI::Option* declared = parser.add_option(option.name)->description(option.help);
  if (option.name.starts_with('-')) declared->type_name("VALUE");
  if (!option.default_value.empty()) {
    declared->description(fmt::format("{} (default: {})", option.help, option.default_value));
  }
  declared->required(option.use == Option::Use::required);
  if (option.use == Option::Use::repeated) declared->expected(0, -1)->allow_extra_args();
}

std::vector<std::string> values_of(const CLI::App& parser, const Option& option) {
  std::vector<std::string> values = parser.get_option(option.name)->results();
  if (values.empty() && !option.default_value.empty()) values = {option.default_value};
  for (std::string& value : values) {
    const auto parsed = option.type.parse(value, "");
    if (!parsed) {
      fail<InputError>("{} is {}, but must be {}.", option.name, apps::quote(value),
                       option.type.description);
    }
    value = *parsed;
  }
  return values;
}

void refuse_unknown_command(const std::string& name) {
  if (name.starts_with('-') || commands().contains(name)) return;
  std::vector<std::string> names;
  for (const auto& [known, command] : commands()) names.push_back(known);
  fail<InputError>("this version has no command {}, only {}.{}", apps::quote(name),
                   apps::join(names, " and "), apps::did_you_mean(name, names));
}

int run(int argc, char** argv) {
  if (argc > 1) refuse_unknown_command(argv[1]);
  CLI::App parser("Trains neural networks, with the same bits under every layout.", "lockstep");
  parser.set_version_flag("--version", fmt::format("lockstep {}", version()));
  parser.require_subcommand(1);
  for (const auto& [name, command] : commands()) {
    CLI::App& subparser = *parser.add_subcommand(name, command.help);
    for (const Option& option : command.options) declare(subparser, option);
  }
  try {
    parser.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return parser.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    fail<InputError>("{}. See --help.", error.what());
  }

  const CLI::App& subparser = *parser.get_subcommands().front();
  const Command& command = commands().at(subparser.get_name());
  Arguments arguments{argc, argv};
  for (const Option& option : command.options) {
    arguments.values[option.name] = values_of(subparser, option);
  }
  return command.run(arguments);
}

}  // namespace

RegisterCommand::RegisterCommand(const Command& command) { commands()[command.name] = command; }

void print_result(const std::string& text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  if (std::fflush(stdout) != 0) fail("cannot write to standard output: {}", std::strerror(errno));
}

}  // namespace lockstep::command

int main(int argc, char** argv) {
  try {
    return lockstep::command::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lockstep: %s\n", error.what());
    const bool is_bad_input = dynamic_cast<const lockstep::InputError*>(&error) != nullptr;
    return is_bad_input ? lockstep::command::kBadInput : lockstep::command::kFailed;
  }
}
