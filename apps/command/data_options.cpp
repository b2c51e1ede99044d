#include "apps/command/data_options.hpp"

#include <filesystem>
#include <sstream>

#include "apps/text/chat_format_type.hpp"
#include "apps/text/data_settings.hpp"
#include "apps/train/run_file.hpp"
#include "apps/train/saved_steps.hpp"

namespace lockstep::command {

std::vector<Option> with_data_options(std::vector<Option> options) {
  options.push_back({"--chat-format", Option::Use::optional,
                     "As data.chat_format (default: a run's own, or auto)",
                     apps::chat_format_type()});
  options.push_back({"--chat-arguments", Option::Use::optional,
                     "As data.chat_arguments (default: a run's own, or none)"});
  options.push_back(
      {"--chat-date", Option::Use::optional, "As data.chat_date (default: a run's own, or today)"});
  options.push_back({"--special-tokens", Option::Use::optional,
                     "As data.special_tokens (default: a run's own, or true)",
                     ValueType::boolean()});
  options.push_back({"--columns", Option::Use::optional,
                     "As data.columns, such as prompt=question,completion=answer"});
  options.push_back(step_option());
  return options;
}

Option step_option() {
  return {"--step", Option::Use::optional, "Of a run: latest, best or the number of a saved step",
          apps::step_type(), "latest"};
}

CorpusOptions corpus_options(const Arguments& arguments) {
  const std::filesystem::path model = arguments.text("MODEL");
  Config config = exists(model / "run.json") ? apps::read_run_config(model) : Config();
  // The run's tokenizer has that file's format as its template, so the file may be gone.
  if (config.text("data.chat_format").starts_with('/') && config.integer("data.version") > 1)
    config.set("data.chat_format", "auto");
  std::istringstream columns(arguments.text("--columns"));
  for (std::string pair; std::getline(columns, pair, ',');) {
    const size_t equals = pair.find('=');
    if (equals == std::string::npos)
      throw InputError("--columns takes pairs, such as prompt=question,completion=answer.");
    config.set("data.columns." + pair.substr(0, equals), pair.substr(equals + 1));
  }
  for (const auto& [option, key] : {std::pair{"--chat-format", "data.chat_format"},
                                    std::pair{"--chat-arguments", "data.chat_arguments"},
                                    std::pair{"--chat-date", "data.chat_date"},
                                    std::pair{"--special-tokens", "data.special_tokens"}}) {
    if (arguments.has(option)) config.set(key, arguments.text(option));
  }
  return apps::read_corpus_options(config);
}

}  // namespace lockstep::command
