#include "apps/text/tokenizer_choice.hpp"

#include "apps/text/saved_model.hpp"
#include "data/chat/chat_writer.hpp"
#include "data/corpus/encoding.hpp"
#include "data/tokenizers/editing.hpp"
#include "lockstep/models/hub.hpp"
#include "models/formats/tokenizer_rules.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

using Tokens = DataSettings::Tokens;

std::string folder_of_tokenizer(const DataSource& model) {
  return find_model(model.paths[0], ModelFiles::without_weights);
}

std::shared_ptr<Tokenizer> tokenizer_as_given(const DataSettings& settings,
                                              const std::vector<DataFiles>& data) {
  const int64_t vocab = settings.corpus.vocab_size;
  const auto rules =
      settings.corpus.version == 1 ? TokenizerRules::file_alone : TokenizerRules::transformers;
  switch (settings.tokens) {
    case Tokens::chars:
      return settings.training.key.during([&] { return char_tokenizer_of(data, settings.corpus); });
    case Tokens::named:
      return settings.tokenizer.key.during(
          [&] { return load_tokenizer(folder_of_tokenizer(settings.tokenizer), rules); });
    case Tokens::of_base_model:
      return settings.base_model->key.during([&] {
        const std::string folder = folder_of_tokenizer(*settings.base_model);
        return settings.corpus.version == 1 ? tokenizer_of_model(folder, vocab, rules)
                                            : tokenizer_as_trained(folder, vocab);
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

/// The marks of the chat format are special, so that no message can hold them. Those around
/// thoughts and tool calls stand in messages, and so are words like all others.
std::vector<NewToken> classify(const std::vector<std::string>& names, const std::string& format) {
  std::vector<NewToken> tokens;
  tokens.reserve(names.size());
  for (const std::string& name : names) {
    const bool is_in_messages =
        name.find("think") != std::string::npos || name.find("tool") != std::string::npos;
    const bool is_mark =
        name.starts_with("<|") || (name.find_first_of("<[") == 0 && !is_in_messages);
    tokens.push_back({name, is_mark && format.find(name) != std::string::npos});
  }
  return tokens;
}

}  // namespace

std::shared_ptr<Tokenizer> make_tokenizer(const DataSettings& settings,
                                          const std::vector<DataFiles>& data,
                                          std::string& warnings) {
  std::shared_ptr<Tokenizer> tokenizer = tokenizer_as_given(settings, data);
  warnings += compare_with_tokenizer_of_model(settings, *tokenizer);
  if (const auto& added = settings.new_tokens) {
    tokenizer = added->key.during([&] {
      return with_tokens(*tokenizer,
                         classify(added->paths, words_of_format(*tokenizer, settings.corpus)));
    });
  }
  return settings.corpus.version == 1 ? tokenizer : with_chats_of(tokenizer, settings.corpus);
}

std::string first_changed_token(const std::string& folder, const Tokenizer& tokenizer) {
  const std::shared_ptr<Tokenizer> earlier = tokenizer_of_model(folder, 0);
  if (is_absent(*earlier) || is_absent(tokenizer)) return "";
  for (Token token = 0; token < std::min(earlier->vocab_size(), tokenizer.vocab_size()); ++token) {
    const std::string was = earlier->decode({&token, 1});
    const std::string is = tokenizer.decode({&token, 1});
    const bool is_end_of_both = token == earlier->end_token() && token == tokenizer.end_token();
    if (was != is && !is_end_of_both)
      return fmt::format("token {} was {:?} and is {:?}", token, was, is);
  }
  return "";
}

}  // namespace lockstep::apps
