#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <sstream>

#include "apps/command/command.hpp"
#include "apps/config/foreign_keys.hpp"
#include "apps/config/key_table.hpp"
#include "apps/config/words.hpp"
#include "lockstep/apps/command.hpp"
#include "lockstep/apps/language_modeling.hpp"
#include "lockstep/apps/version.hpp"
#include "lockstep/zero/environment.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/standard_streams.hpp"

namespace lockstep::command {
namespace {

constexpr int kBadInput = 2;
constexpr int kFailed = 3;

using Commands = std::map<std::string, Command>;

struct Program {
  std::string name;
  Commands commands;
  TaskFactory make_task;
};

/// Written only while the library is loaded.
Commands& registered_commands() {
  static Commands by_name;
  return by_name;
}

void declare(CLI::App& parser, const Option& option) {
  if (option.use == Option::Use::flag) {
    parser.add_flag(option.name)->description(option.help);
    return;
  }
  CLI::Option* declared = parser.add_option(option.name)->description(option.help);
  const bool is_choice = option.type.description == apps::join(option.type.words, " or ");
  if (option.name.starts_with('-')) {
    declared->type_name(is_choice ? fmt::to_string(fmt::join(option.type.words, "|")) : "VALUE");
  }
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

void refuse_unknown_command(const Program& program, const std::string& name) {
  if (name.starts_with('-') || program.commands.contains(name)) return;
  std::vector<std::string> names;
  for (const auto& [known, command] : program.commands) names.push_back(known);
  fail<InputError>("this program has no command {}, only {}.{}", apps::quote(name),
                   apps::join(names, " and "), apps::did_you_mean(name, names));
}

/// Messages about data name config keys, for which the commands without a config have options.
std::string advice_on_key(const std::string& word, const std::vector<std::string>& options) {
  constexpr std::string_view kColumns = "data.columns.";
  const std::string key = word.substr(0, word.find('='));
  if (key == word || apps::find_key(key) == nullptr) return "";
  std::string option = "--" + key.substr(key.rfind('.') + 1);
  std::string value = word.substr(key.size() + 1);
  std::ranges::replace(option, '_', '-');
  if (key.starts_with(kColumns)) {
    option = "--columns";
    value = word.substr(kColumns.size());
  }
  if (std::ranges::count(options, option) == 0) return " This command takes no config keys.";
  return fmt::format(" This command takes no config keys: write {} {}.", option, value);
}

/// For a word that the command does not take: a misspelt option, a key written as an option, or an
/// option written as a key.
std::string advice_on(const Command& command, const std::string& word) {
  const std::string name = word.substr(0, word.find('='));
  std::vector<std::string> options;
  for (const Option& option : command.options) options.push_back(option.name);
  if (!name.starts_with("--")) return advice_on_key(word, options) + " See --help.";
  const bool takes_keys = std::ranges::count(options, "OVERRIDES") > 0;
  if (const std::string key = name.substr(2);
      takes_keys && (apps::find_key(key) != nullptr || apps::key_standing_for(key) != nullptr)) {
    return fmt::format(" A config key takes no dashes: write {}=VALUE.", key);
  }
  if (takes_keys && (name == "--model" || name == "--data" || name == "--dataset"))
    return " The model and the data are config keys: write model.from=NAME data.train=FILE.";
  const std::string foreign = takes_keys ? apps::advice_on_foreign_key(name.substr(2), true) : "";
  return (foreign.empty() ? apps::did_you_mean(name, options) : foreign) + " See --help.";
}

int run(const Program& program, int argc, char** argv) {
  if (argc > 1) refuse_unknown_command(program, argv[1]);
  CLI::App parser("Trains neural networks, with the same bits under every layout.", program.name);
  parser.set_version_flag("--version", fmt::format("lockstep {}", version()));
  parser.require_subcommand(1);
  for (const auto& [name, command] : program.commands) {
    CLI::App& subparser = *parser.add_subcommand(name, command.help);
    for (const Option& option : command.options) declare(subparser, option);
  }
  try {
    parser.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    std::ostringstream text;
    const int status = parser.exit(help_or_version, text);
    print_result(text.str());
    return status;
  } catch (const CLI::ExtrasError& error) {
    const std::vector<std::string> extras = parser.remaining(true);
    const auto command = program.commands.find(argv[1]);
    const bool can_advise = command != program.commands.end() && !extras.empty();
    fail<InputError>("{}.{}", error.what(),
                     can_advise ? advice_on(command->second, extras[0]) : " See --help.");
  } catch (const CLI::ParseError& error) {
    fail<InputError>("{}. See --help.", error.what());
  }

  const CLI::App& subparser = *parser.get_subcommands().front();
  const Command& command = program.commands.at(subparser.get_name());
  Arguments arguments{.argc = argc, .argv = argv, .make_task = program.make_task};
  for (const Option& option : command.options) {
    arguments.values[option.name] = values_of(subparser, option);
  }
  environment_of(Device::cpu);  // refuses an instruction set that this CPU lacks
  return command.run(arguments);
}

int status_of(const Program& program, int argc, char** argv) {
  hold_standard_streams();
  // A pipe without a reader, or a limit on file sizes, is then an error like a full disk.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  try {
    return run(program, argc, argv);
  } catch (const std::bad_alloc&) {
    std::fprintf(stderr,
                 "%s: the host is out of memory. Use a smaller model, context or batch.micro.\n",
                 program.name.c_str());
    return kFailed;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", program.name.c_str(), error.what());
    return dynamic_cast<const InputError*>(&error) != nullptr ? kBadInput : kFailed;
  }
}

void refuse_unread_keys(const Config& config) {
  for (const Key& key : config_keys()) {
    const bool is_for_task = key.name.starts_with("model.") || key.name.starts_with("data.") ||
                             key.name.starts_with("objective.");
    if (is_for_task && !config.was_read(key.name) && !config.is_default(key.name)) {
      config.reject(key.name, "this program's task does not read it. Remove the key.");
    }
  }
}

}  // namespace

RegisterCommand::RegisterCommand(const Command& command) {
  registered_commands()[command.name] = command;
}

const Commands& all_commands() { return registered_commands(); }

void print_result(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    fail("cannot write to standard output: {}", std::strerror(errno));
}

}  // namespace lockstep::command

namespace lockstep {

[[gnu::visibility("default")]] int run_command(int argc, char** argv) {
  return command::status_of({"lockstep", command::registered_commands(), language_modeling_task},
                            argc, argv);
}

[[gnu::visibility("default")]] int run_command(int argc, char** argv,
                                               const TaskFactory& make_task) {
  command::Commands commands = command::registered_commands();
  std::erase_if(commands,
                [](const auto& named) { return named.second.serves != command::Serves::any_task; });
  const auto checked = [&](Config& config) {
    Task task = make_task(config);
    command::refuse_unread_keys(config);
    return task;
  };
  return command::status_of({std::filesystem::path(argv[0]).filename(), commands, checked}, argc,
                            argv);
}

}  // namespace lockstep
