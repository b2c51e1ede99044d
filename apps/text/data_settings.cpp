#include "apps/text/data_settings.hpp"

#include <algorithm>

#include "apps/config/numbers.hpp"
#include "apps/text/chat_format_type.hpp"
#include "apps/text/model_settings.hpp"
#include "data/chat/chat_writer.hpp"
#include "lockstep/data/text.hpp"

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

const RegisterKeys data_keys{
    {"data.train", KeyKind::recipe, ValueType::path().list(), "",
     "What to train on: UTF-8 text, JSON Lines (.jsonl) or tokens (.bin); a file, a folder, or a "
     "list of both."},
    {"data.tokenizer", KeyKind::recipe,
     ValueType::one_of({"auto", "bytes", "chars"}) | model_name_or_folder(), "auto",
     "bytes has 256 tokens and an end token; chars has one for each character in the data; auto is "
     "a loaded model's own, or else bytes."},
    {"data.validation", KeyKind::recipe, ValueType::number(0, 1) | path_that_is_no_number(), "0",
     "The fraction at the end of the training data to hold out, or a file or folder; 0 for none."},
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
     "Whether the name of a special token stands for that token in text files. In rows it never "
     "does."},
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

}  // namespace

CorpusOptions read_corpus_options(const Config& config) {
  return {.chat_format = config.text("data.chat_format"),
          .special_tokens = config.boolean("data.special_tokens"),
          .chat_arguments = config.is("data.chat_arguments", "none")
                                ? ""
                                : chat_arguments_json(config.items("data.chat_arguments")),
          .chat_date =
              config.is("data.chat_date", "today") ? todays_date() : config.text("data.chat_date"),
          .version = static_cast<int>(config.integer("data.version"))};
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
  settings.tokens = read_tokens(config, settings);
  return settings;
}

}  // namespace lockstep::apps
