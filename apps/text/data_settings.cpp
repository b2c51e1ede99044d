#include "apps/text/data_settings.hpp"

#include <algorithm>

#include "apps/config/numbers.hpp"
#include "apps/settings/settings.hpp"
#include "apps/text/chat_format_type.hpp"
#include "apps/text/model_settings.hpp"
#include "data/chat/chat_writer.hpp"
#include "lockstep/data/text.hpp"
#include "lockstep/dist/job.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

/// So that a fraction out of range is reported as that, and not as a missing file.
ValueType path_that_is_no_number() {
  ValueType type = ValueType::path();
  type.parse = [parse = type.parse](const std::string& item, const std::string& folder) {
    const bool is_number = parse_number(item.substr(0, item.find('%'))).has_value();
    return is_number ? std::nullopt : parse(item, folder);
  };
  return type;
}

ValueType date_type() {
  return {"a date such as 2026-01-31", [](const std::string& item, const std::string&) {
            return is_date(item) ? std::optional(item) : std::nullopt;
          }};
}

Key column_key(const std::string& usual, const std::string& content) {
  return {"data.columns." + usual, KeyKind::recipe, ValueType::text("a name"), "",
          "Your name for the column that holds " + content + "."};
}

const RegisterKeys data_keys{
    {.name = "data.train",
     .type = ValueType::path().list(),
     .help = "What to train on: [text, rows or tokens](data.md); a file, a folder, or a list of "
             "both. Items such as {path: a.csv, weight: 3} make a mixture.",
     .replaces = {"data.weights"},
     .weights_key = "data.weights"},
    {"data.weights", KeyKind::recipe,
     (ValueType::one_of({"none"}) | ValueType::number(0, 1e15)).list(), "none",
     "For a mixture: the share of the samples that each item of data.train supplies."},
    column_key("text", "a whole text"),
    column_key("prompt", "what precedes a completion"),
    column_key("completion", "what is learned after a prompt"),
    column_key("messages", "a chat"),
    column_key("instruction", "the user's message"),
    column_key("input", "more of the user's message"),
    column_key("output", "the assistant's answer"),
    column_key("system", "a system message"),
    column_key("history", "earlier questions and answers"),
    column_key("tools", "a chat's tools"),
    column_key("chosen", "the better answer of a pair"),
    column_key("rejected", "the worse answer of a pair"),
    column_key("label", "a text's class"),
    column_key("answer", "what the reward `exact` wants"),
    column_key("role", "who speaks, within a message"),
    column_key("content", "the words, within a message"),
    {"data.whole_epochs", KeyKind::recipe, ValueType::one_of({"auto"}) | ValueType::boolean(),
     "auto",
     "Whether an epoch ends with a short step instead of running on into the next; auto is true "
     "with epochs."},
    {"data.cache", KeyKind::layout, ValueType::one_of({"auto", "none"}) | ValueType::path(), "auto",
     "The folder of the [token cache](data.md#the-token-cache); none keeps nothing."},
    {"data.tokenizer", KeyKind::recipe,
     ValueType::one_of({"auto", "bytes", "chars"}) | model_name_or_folder(), "auto",
     "bytes has 256 tokens and an end token; chars has one for each character in the data; auto is "
     "a loaded model's own, or else bytes."},
    {"data.validation", KeyKind::recipe,
     (ValueType::number(0, 1) | path_that_is_no_number()).list(), "0",
     "The fraction at the end of each source to hold out, or files and folders that are each "
     "measured apart; 0 for none."},
    {"data.shuffle", KeyKind::recipe, ValueType::boolean(), "true",
     "Shuffles each epoch, and cuts text at a new offset. If false, sample i starts at token i "
     "times the context, and rows keep their order."},
    {"data.pack", KeyKind::recipe, ValueType::boolean(), "true",
     "Fills a sample with several rows, which cannot see each other. If false, a row is a sample."},
    {"data.chat_format", KeyKind::recipe, chat_format_type(), "auto",
     "How messages become text: auto runs the tokenizer's template, and a path gives a Jinja "
     "template or a JSON format of your own."},
    {"data.chat_arguments", KeyKind::recipe,
     (ValueType::one_of({"none"}) | chat_argument_type()).list(), "none",
     "Variables for the template, such as enable_thinking=false. A row's chat_template_kwargs go "
     "before them."},
    {"data.chat_date", KeyKind::recipe, ValueType::one_of({"today"}) | date_type(), "today",
     "What the template's clock shows. A run stores the day on which it began."},
    {"data.version", KeyKind::recipe, ValueType::integer(1, 2), "2",
     "The rules by which data becomes tokens. A run keeps those with which it began."},
    {"data.special_tokens", KeyKind::recipe, ValueType::boolean(), "true",
     "Whether the name of a special token stands for that token in texts, prompts and completions. "
     "In a message it never does."},
};

DataSource read_source(const Config& config, const std::string& key) {
  return {config.items(key), {config, key}};
}

bool holds_only_tokens(const DataSource& source) {
  return std::ranges::all_of(
      source.key.during([&] { return list_files(source.paths); }),
      [](const std::string& file) { return data_kind(file) == DataKind::tokens; });
}

DataSettings::Tokens read_tokens(Config& config, const DataSettings& settings) {
  using enum DataSettings::Tokens;
  if (config.is("data.tokenizer", "chars")) return chars;
  if (config.is("data.tokenizer", "bytes")) return bytes;
  if (!config.is("data.tokenizer", "auto")) return named;
  if (settings.base_model) return of_base_model;
  if (holds_only_tokens(settings.training) && settings.corpus.vocab_size > 0) return ready_made;
  config.resolve("data.tokenizer", "bytes");
  return bytes;
}

std::vector<double> read_weights(const Config& config) {
  if (config.is("data.weights", "none")) return {};
  std::vector<double> weights = config.numbers("data.weights");
  if (weights.size() != config.items("data.train").size()) {
    config.reject("data.weights", fmt::format("data.train has {} items. Give one weight for each.",
                                              config.items("data.train").size()));
  }
  if (std::ranges::max(weights) == 0) config.reject("data.weights", "one of them must be above 0.");
  return weights;
}

int read_tokenizing_threads(const Config& config) {
  constexpr int64_t kBudgetForThread = 32 << 20;
  int64_t threads =
      config.is_number("threads") ? config.integer("threads") * world_size() : INT32_MAX;
  if (const auto budget = read_budget(config))
    threads = std::min(threads, budget->bytes / kBudgetForThread);
  return static_cast<int>(std::max<int64_t>(threads, 1));
}

}  // namespace

CorpusOptions read_corpus_options(const Config& config) {
  CorpusOptions options{
      .chat_format = config.text("data.chat_format"),
      .special_tokens = config.boolean("data.special_tokens"),
      .chat_arguments = config.is("data.chat_arguments", "none")
                            ? ""
                            : chat_arguments_json(config.items("data.chat_arguments")),
      .chat_date =
          config.is("data.chat_date", "today") ? todays_date() : config.text("data.chat_date"),
      .version = static_cast<int>(config.integer("data.version"))};
  const std::string section = "data.columns.";
  for (const Key& key : config_keys()) {
    if (key.name.starts_with(section) && config.has_value(key.name))
      options.columns[key.name.substr(section.size())] = config.text(key.name);
  }
  return options;
}

DataSettings read_data_settings(Config& config) {
  DataSettings settings{.training = read_source(config, "data.train"),
                        .validation = read_source(config, "data.validation"),
                        .tokenizer = read_source(config, "data.tokenizer"),
                        .corpus = read_corpus_options(config),
                        .context = config.integer("model.context"),
                        .seed = static_cast<uint64_t>(config.integer("seed")),
                        .shuffle = config.boolean("data.shuffle"),
                        .pack = config.boolean("data.pack")};
  if (config.is_number("model.vocab")) settings.corpus.vocab_size = config.integer("model.vocab");
  if (config.is_number("data.validation")) {
    settings.validation.paths.clear();
    settings.held_out_fraction = config.number("data.validation");
  }
  if (!config.is("model.from", "none")) settings.base_model = read_source(config, "model.from");
  if (!config.is("model.add_tokens", "none"))
    settings.new_tokens = read_source(config, "model.add_tokens");
  settings.tokens = read_tokens(config, settings);
  settings.weights = read_weights(config);
  if (config.is("data.whole_epochs", "auto"))
    config.resolve("data.whole_epochs", config.is("epochs", "none") ? "false" : "true");
  if (config.boolean("data.whole_epochs")) settings.epoch_multiple = config.integer("batch.global");
  for (const auto& [usual, own] : settings.corpus.columns)
    settings.column_keys[usual] = {config, "data.columns." + usual};
  settings.cache = read_source(config, "data.cache");
  settings.threads = read_tokenizing_threads(config);
  return settings;
}

}  // namespace lockstep::apps
