#include <algorithm>

#include "apps/config/numbers.hpp"
#include "apps/text/sections.hpp"
#include "lockstep/nn/text.hpp"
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

const RegisterKeys keys{
    {"data.train", KeyKind::recipe, ValueType::path().list(), "",
     "The UTF-8 text to train on: a file, a folder, or a list of both."},
    {"data.tokenizer", KeyKind::recipe, ValueType::one_of({"bytes", "chars"}), "bytes",
     "bytes has 256 tokens and an end token; chars has one for each character in the data."},
    {"data.validation", KeyKind::recipe, ValueType::number(0, 1) | path_that_is_no_number(), "0",
     "The fraction at the end of the training text to hold out, or a file or folder; 0 for none."},
    {"data.shuffle", KeyKind::recipe, ValueType::boolean(), "true",
     "Cuts each epoch at a new offset and shuffles it. If false, sample i starts at token i times "
     "the context."},
};

std::vector<std::string> documents_of(const Config& config, const std::string& key) {
  const std::vector<std::string>& paths = config.items(key);
  std::vector<std::string> documents;
  try {
    documents = read_documents(paths);
  } catch (const InputError& error) {
    config.reject(key, fmt::format("that cannot be used:\n{}", error.what()));
  }
  if (std::all_of(documents.begin(), documents.end(), std::mem_fn(&std::string::empty))) {
    config.reject(key, "that is empty. Give it some text.");
  }
  return documents;
}

struct Split {
  std::shared_ptr<Tokenizer> tokenizer;
  std::vector<Token> training;
  std::vector<Token> validation;
};

Split read_split(const Config& config) {
  const bool holds_out_tail = config.is_number("data.validation");
  const auto training = documents_of(config, "data.train");
  const auto validation =
      holds_out_tail ? std::vector<std::string>() : documents_of(config, "data.validation");

  std::vector<std::string_view> texts(training.begin(), training.end());
  texts.insert(texts.end(), validation.begin(), validation.end());
  Split split{config.is("data.tokenizer", "chars") ? char_tokenizer(texts) : byte_tokenizer()};
  split.training = encode_documents(*split.tokenizer, training);
  split.validation = encode_documents(*split.tokenizer, validation);
  if (holds_out_tail) {
    const double kept_share = 1 - config.number("data.validation");
    const auto kept = static_cast<int64_t>(kept_share * static_cast<double>(split.training.size()));
    split.validation.assign(split.training.begin() + kept, split.training.end());
    split.training.resize(kept);
  }
  return split;
}

}  // namespace

TextData read_data(const Config& config) {
  Split split = read_split(config);
  const int64_t context = config.integer("model.context");
  if (std::ssize(split.training) <= context) {
    config.reject("data.train",
                  fmt::format("that is too short: it leaves {} tokens to train on, and one sample "
                              "needs {}. Give more text, or lower model.context.",
                              split.training.size(), context + 1));
  }
  const bool validates = !config.is_default("data.validation");
  if (validates && split.validation.size() < 2) {
    config.reject("data.validation",
                  "that gives fewer than the 2 tokens that a loss needs. Hold out more, or set 0.");
  }

  TextData data{.tokenizer = split.tokenizer,
                .description = fmt::format("data: {} tokens to train on, {} to validate on ({})\n",
                                           split.training.size(), split.validation.size(),
                                           config.text("data.tokenizer"))};
  data.training = training_windows(std::move(split.training),
                                   {.context = context,
                                    .shuffle = config.boolean("data.shuffle"),
                                    .seed = static_cast<uint64_t>(config.integer("seed"))});
  if (validates) data.validation = evaluation_windows(std::move(split.validation), context);
  return data;
}

}  // namespace lockstep::apps
