#include <algorithm>

#include "apps/config/numbers.hpp"
#include "apps/text/chat_format_type.hpp"
#include "apps/text/sections.hpp"
#include "lockstep/nn/corpus.hpp"
#include "lockstep/nn/hub.hpp"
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
     "How messages become text: auto recognises the tokenizer's template, and a path gives a "
     "format of your own."},
    {"data.special_tokens", KeyKind::recipe, ValueType::boolean(), "true",
     "Whether the name of a special token stands for that token in text files. In rows it never "
     "does."},
};

/// Runs `read`, and adds to its InputError where the key was set.
template <class Read>
auto reading(const Config& config, const std::string& key, const Read& read) {
  try {
    return read();
  } catch (const InputError& error) {
    config.reject(key, fmt::format("that cannot be used:\n{}", error.what()));
  }
}

std::vector<std::string> files_of(const Config& config, const std::string& key) {
  const std::vector<std::string>& paths = config.items(key);
  return reading(config, key, [&] { return list_files(paths); });
}

std::shared_ptr<Tokenizer> tokenizer_of_chars(const Config& config) {
  std::vector<std::string> files = files_of(config, "data.train");
  if (!config.is_number("data.validation")) {
    const std::vector<std::string> more = files_of(config, "data.validation");
    files.insert(files.end(), more.begin(), more.end());
  }
  return reading(config, "data.train", [&] { return char_tokenizer_for(files); });
}

std::shared_ptr<Tokenizer> choose_tokenizer(Config& config) {
  if (config.is("data.tokenizer", "chars")) return tokenizer_of_chars(config);
  if (config.is("data.tokenizer", "bytes")) return byte_tokenizer();
  if (!config.is("data.tokenizer", "auto")) {
    return reading(config, "data.tokenizer", [&] {
      return load_tokenizer(find_model(config.text("data.tokenizer"), ModelFiles::without_weights));
    });
  }
  if (!config.is("model.from", "none")) {
    return reading(config, "model.from", [&] {
      const std::string folder = find_model(config.text("model.from"), ModelFiles::without_weights);
      return tokenizer_of_model(folder, config.integer("model.vocab"));
    });
  }
  const std::vector<std::string> files = files_of(config, "data.train");
  const bool has_only_tokens = std::all_of(files.begin(), files.end(), [](const std::string& file) {
    return data_kind(file) == DataKind::tokens;
  });
  const bool knows_size = has_only_tokens && config.is_number("model.vocab");
  if (knows_size) return absent_tokenizer(config.integer("model.vocab"));
  config.resolve("data.tokenizer", "bytes");
  return byte_tokenizer();
}

/// A loaded model may be given another tokenizer on purpose. But chars numbers the characters of
/// the new data, which nobody means to do. Returns a warning, or nothing.
std::string compare_with_tokenizer_of_model(const Config& config, const Tokenizer& tokenizer) {
  if (config.is("model.from", "none") || config.is("data.tokenizer", "auto")) return "";
  const std::string folder = find_model(config.text("model.from"), ModelFiles::without_weights);
  std::string change;
  try {
    change = first_changed_token(folder, tokenizer);
  } catch (const InputError&) {
    return "";  // the model's own cannot be read, which is a good reason to give another
  }
  if (change.empty()) return "";
  if (config.is("data.tokenizer", "chars")) {
    config.reject("data.tokenizer",
                  fmt::format("the model has learned other tokens: {}. Set it to auto.", change));
  }
  return fmt::format("warning: data.tokenizer is not the model's own: {}\n", change);
}

Corpus corpus_of(const Config& config, const std::string& key, const Tokenizer& tokenizer) {
  const std::vector<std::string>& paths = config.items(key);
  const CorpusOptions options{
      .chat_format = config.text("data.chat_format"),
      .special_tokens = config.boolean("data.special_tokens"),
      .vocab_size = config.is_number("model.vocab") ? config.integer("model.vocab") : 0};
  Corpus corpus = reading(config, key, [&] { return read_corpus(paths, tokenizer, options); });
  if (corpus.rows.empty() && corpus.sequence.size() == 0) {
    config.reject(key, "that is empty. Give it some text.");
  }
  return corpus;
}

struct Samples {
  std::shared_ptr<TokenDataset> dataset;
  std::string amount;
};

Samples samples_of_rows(const Config& config, const std::string& key, std::vector<Document> rows) {
  const size_t count = rows.size();
  const PackOptions options{.context = config.integer("model.context"),
                            .shuffle = key == "data.train" && config.boolean("data.shuffle"),
                            .seed = static_cast<uint64_t>(config.integer("seed")),
                            .pack = config.boolean("data.pack")};
  const PackedDocuments packed =
      reading(config, key, [&] { return pack_documents(std::move(rows), options); });
  return {packed.samples,
          fmt::format("{} rows ({} targets in {} samples; {})", count, packed.targets,
                      packed.samples->size(), packed.describe_cuts())};
}

Samples training_samples(const Config& config, Corpus corpus) {
  if (!corpus.rows.empty()) return samples_of_rows(config, "data.train", std::move(corpus.rows));
  const int64_t context = config.integer("model.context");
  if (corpus.sequence.size() <= context) {
    config.reject("data.train",
                  fmt::format("that is too short: it leaves {} tokens to train on, and one sample "
                              "needs {}. Give more text, or lower model.context.",
                              corpus.sequence.size(), context + 1));
  }
  return {
      training_windows(corpus.sequence, {.context = context,
                                         .shuffle = config.boolean("data.shuffle"),
                                         .seed = static_cast<uint64_t>(config.integer("seed"))}),
      fmt::format("{} tokens", corpus.sequence.size())};
}

Samples validation_samples(const Config& config, Corpus corpus) {
  if (config.is_default("data.validation")) return {nullptr, "nothing"};
  if (!corpus.rows.empty())
    return samples_of_rows(config, "data.validation", std::move(corpus.rows));
  if (corpus.sequence.size() < 2) {
    config.reject("data.validation",
                  "that gives fewer than the 2 tokens that a loss needs. Hold out more, or set 0.");
  }
  return {evaluation_windows(corpus.sequence, config.integer("model.context")),
          fmt::format("{} tokens", corpus.sequence.size())};
}

}  // namespace

std::string first_changed_token(const std::string& folder, const Tokenizer& tokenizer) {
  const std::shared_ptr<Tokenizer> earlier = tokenizer_of_model(folder, 0);
  if (is_absent(*earlier) || is_absent(tokenizer)) return "";
  for (Token token = 0; token < std::min(earlier->vocab_size(), tokenizer.vocab_size()); ++token) {
    const std::string was = earlier->decode({&token, 1});
    const std::string is = tokenizer.decode({&token, 1});
    if (was != is) return fmt::format("token {} was {:?} and is {:?}", token, was, is);
  }
  return "";
}

TextData read_data(Config& config) {
  const std::shared_ptr<Tokenizer> tokenizer = choose_tokenizer(config);
  std::string warnings = compare_with_tokenizer_of_model(config, *tokenizer);
  Corpus corpus = corpus_of(config, "data.train", *tokenizer);
  Corpus held_out = config.is_number("data.validation")
                        ? corpus.split_off(config.number("data.validation"))
                        : corpus_of(config, "data.validation", *tokenizer);
  if (corpus.rows.empty() && corpus.sequence.size() == 0 && !held_out.rows.empty()) {
    config.reject("data.validation", "that leaves no row to train on. Hold out less, or set 0.");
  }
  warnings += corpus.warnings + held_out.warnings;
  const Samples training = training_samples(config, std::move(corpus));
  const Samples validation = validation_samples(config, std::move(held_out));
  return {.tokenizer = tokenizer,
          .training = training.dataset,
          .validation = validation.dataset,
          .description =
              fmt::format("data: {} to train on, {} to validate on; a tokenizer of {}\n{}",
                          training.amount, validation.amount, tokenizer->vocab_size(), warnings)};
}

}  // namespace lockstep::apps
