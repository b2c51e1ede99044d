#include "apps/text/data.hpp"

#include <algorithm>

#include "lockstep/data/text.hpp"
#include "lockstep/models/hub.hpp"
#include "lockstep/models/tokenizer_folder.hpp"
#include "models/formats/tokenizer_rules.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

using Tokens = DataSettings::Tokens;

std::vector<std::string> files_of(const DataSource& source) {
  if (source.paths.empty()) return {};
  return source.key.during([&] { return list_files(source.paths); });
}

std::string folder_of_tokenizer(const DataSource& model) {
  return find_model(model.paths[0], ModelFiles::without_weights);
}

std::shared_ptr<Tokenizer> tokenizer_of_chars(const DataSettings& settings) {
  std::vector<std::string> files = files_of(settings.training);
  const std::vector<std::string> more = files_of(settings.validation);
  files.insert(files.end(), more.begin(), more.end());
  return settings.training.key.during([&] { return char_tokenizer_for(files); });
}

std::shared_ptr<Tokenizer> make_tokenizer(const DataSettings& settings) {
  const int64_t vocab = settings.corpus.vocab_size;
  const auto rules =
      settings.corpus.version == 1 ? TokenizerRules::file_alone : TokenizerRules::transformers;
  switch (settings.tokens) {
    case Tokens::chars:
      return tokenizer_of_chars(settings);
    case Tokens::named:
      return settings.tokenizer.key.during(
          [&] { return load_tokenizer(folder_of_tokenizer(settings.tokenizer), rules); });
    case Tokens::of_base_model:
      return settings.base_model->key.during([&] {
        return tokenizer_of_model(folder_of_tokenizer(*settings.base_model), vocab, rules);
      });
    case Tokens::ready_made:
      return absent_tokenizer(vocab);
    case Tokens::bytes:
      break;
  }
  return byte_tokenizer();
}

/// A loaded model may be given another tokenizer on purpose. But chars numbers the characters of
/// the new data, which nobody means to do. Returns a warning, or nothing.
std::string compare_with_tokenizer_of_model(const DataSettings& settings,
                                            const Tokenizer& tokenizer) {
  if (!settings.base_model || settings.tokens == Tokens::of_base_model) return "";
  const std::string folder = folder_of_tokenizer(*settings.base_model);
  std::string change;
  try {
    change = first_changed_token(folder, tokenizer);
  } catch (const InputError&) {
    return "";  // the model's own cannot be read, which is a good reason to give another
  }
  if (change.empty()) return "";
  if (settings.tokens == Tokens::chars) {
    settings.tokenizer.key.reject(
        fmt::format("the model has learned other tokens: {}. Set it to auto.", change));
  }
  return fmt::format("warning: data.tokenizer is not the model's own: {}\n", change);
}

Corpus corpus_of(const DataSource& source, const Tokenizer& tokenizer,
                 const CorpusOptions& options) {
  Corpus corpus = source.key.during([&] { return read_corpus(source.paths, tokenizer, options); });
  if (corpus.rows.empty() && corpus.sequence.size() == 0) {
    source.key.reject("that is empty. Give it some text.");
  }
  return corpus;
}

struct Samples {
  std::shared_ptr<TokenDataset> dataset;
  std::string amount;
};

Samples samples_of_rows(const DataSettings& settings, const Blame& key, bool shuffle,
                        std::vector<Document> rows) {
  const size_t count = rows.size();
  const PackOptions options{.context = settings.context,
                            .shuffle = shuffle,
                            .seed = settings.seed,
                            .pack = settings.pack};
  const PackedDocuments packed =
      key.during([&] { return pack_documents(std::move(rows), options); });
  return {packed.samples,
          fmt::format("{} rows ({} targets in {} samples; {})", count, packed.targets,
                      packed.samples->size(), packed.describe_cuts())};
}

Samples training_samples(const DataSettings& settings, Corpus corpus) {
  const Blame& key = settings.training.key;
  if (!corpus.rows.empty())
    return samples_of_rows(settings, key, settings.shuffle, std::move(corpus.rows));
  if (corpus.sequence.size() <= settings.context) {
    key.reject(
        fmt::format("that is too short: it leaves {} tokens to train on, and one sample "
                    "needs {}. Give more text, or lower model.context.",
                    corpus.sequence.size(), settings.context + 1));
  }
  return {training_windows(
              corpus.sequence,
              {.context = settings.context, .shuffle = settings.shuffle, .seed = settings.seed}),
          fmt::format("{} tokens", corpus.sequence.size())};
}

Samples validation_samples(const DataSettings& settings, Corpus corpus) {
  if (settings.validation.paths.empty() && settings.held_out_fraction == 0)
    return {nullptr, "nothing"};
  const Blame& key = settings.validation.key;
  if (!corpus.rows.empty()) return samples_of_rows(settings, key, false, std::move(corpus.rows));
  if (corpus.sequence.size() < 2) {
    key.reject("that gives fewer than the 2 tokens that a loss needs. Hold out more, or set 0.");
  }
  return {evaluation_windows(corpus.sequence, settings.context),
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

TextData read_data(const DataSettings& settings) {
  const std::shared_ptr<Tokenizer> tokenizer = make_tokenizer(settings);
  std::string warnings = compare_with_tokenizer_of_model(settings, *tokenizer);
  Corpus corpus = corpus_of(settings.training, *tokenizer, settings.corpus);
  Corpus held_out = settings.validation.paths.empty()
                        ? corpus.split_off(settings.held_out_fraction)
                        : corpus_of(settings.validation, *tokenizer, settings.corpus);
  if (corpus.rows.empty() && corpus.sequence.size() == 0 && !held_out.rows.empty()) {
    settings.validation.key.reject("that leaves no row to train on. Hold out less, or set 0.");
  }
  warnings += corpus.warnings + held_out.warnings;
  const Samples training = training_samples(settings, std::move(corpus));
  const Samples validation = validation_samples(settings, std::move(held_out));
  return {.tokenizer = tokenizer,
          .training = training.dataset,
          .validation = validation.dataset,
          .description =
              fmt::format("data: {} to train on, {} to validate on; a tokenizer of {}\n{}",
                          training.amount, validation.amount, tokenizer->vocab_size(), warnings)};
}

}  // namespace lockstep::apps
