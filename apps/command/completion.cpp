#include <fmt/ranges.h>

#include "apps/command/command.hpp"

namespace lockstep::command {
namespace {

// The shell takes `=` for a break between words, or does not, so the script reads the line itself.
constexpr const char* kCompletionScript = R"script(# Completion of lockstep, for bash and zsh.
_lockstep() {{
  local line=${{COMP_LINE:0:$COMP_POINT}} choices= key= takes_files= file=
  while [[ $line == *'  '* ]]; do line=${{line//  / }}; done
  local word=${{line##* }} before=${{line% *}}
  local rest=${{line#* }}
  local command=${{rest%% *}}
  if [[ $word == *=* ]]; then key=${{word%%=*}}; fi
  if [[ $rest != *' '* ]]; then
    choices='{commands}'
  else
    case "$command ${{key:-${{before##* }}}}" in
{values}    *) takes_files=yes && [[ -z $key && -n $word ]] && case $command in
{options}      esac ;;
    esac
  fi
  local prefix=
  if [[ -n $key && -n ${{ZSH_VERSION:-}} ]]; then prefix=$key=; fi
  COMPREPLY=($(compgen -P "$prefix" -W "$choices" -- "${{word#*=}}"))
  if [[ -n $takes_files && $word != -* && ${{#COMPREPLY[@]}} -gt 0 ]]; then
    while IFS= read -r file; do COMPREPLY+=("$file"); done < <(compgen -f -- "$word")
  fi
  if [[ ${{COMPREPLY[*]}} == *= && -z ${{ZSH_VERSION:-}} ]]; then compopt -o nospace 2>/dev/null; fi
  return 0
}}
if [[ -n ${{ZSH_VERSION:-}} ]]; then
  autoload -U +X bashcompinit && bashcompinit
  complete -o default -o nospace -F _lockstep lockstep
else
  complete -o default -F _lockstep lockstep
fi
)script";

std::string choices_case(const std::string& pattern, const std::vector<std::string>& words) {
  if (words.empty()) return "";
  return fmt::format("    {}) choices='{}' ;;\n", pattern, fmt::join(words, " "));
}

int handle_completion(const Arguments&) {
  std::string values;
  std::vector<std::string> keys;
  for (const Key& key : config_keys()) {
    keys.push_back(key.name + "=");
    values += choices_case(fmt::format("*' {}'", key.name), key.type.words);
  }
  std::string options;
  std::vector<std::string> names;
  for (const auto& [name, command] : all_commands()) {
    names.push_back(name);
    std::vector<std::string> words{"--help"};
    for (const Option& option : command.options) {
      if (option.name == "OVERRIDES") words.insert(words.end(), keys.begin(), keys.end());
      if (!option.name.starts_with('-')) continue;
      words.push_back(option.name);
      values += choices_case(fmt::format("'{} {}'", name, option.name), option.type.words);
    }
    options += choices_case(name, words);
  }
  print_result(fmt::format(kCompletionScript, fmt::arg("commands", fmt::join(names, " ")),
                           fmt::arg("values", values), fmt::arg("options", options)));
  return 0;
}

const RegisterCommand completion_command({
    "completion",
    "Print a script with which bash and zsh complete commands, options and keys",
    {},
    handle_completion,
});

}  // namespace
}  // namespace lockstep::command
