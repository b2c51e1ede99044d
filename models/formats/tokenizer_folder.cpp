// Which tokenizer a folder brings.
#include "lockstep/models/tokenizer_folder.hpp"
#include "data/tokenizers/absent.hpp"
#include "data/tokenizers/bpe.hpp"
#include "data/tokenizers/checks.hpp"
#include "data/tokenizers/vocabulary_file.hpp"
#include "lockstep/models/hub.hpp"
#include "models/file_names.hpp"
#include "models/formats/tokenizer_rules.hpp"
#include "models/note.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/file.hpp"

namespace lockstep {
namespace {

TokenizerFiles tokenizer_files_in(const std::string& folder) {
  TokenizerFiles files;
  for (const char* name : kAllTokenizerFiles) {
    const std::string path = folder + "/" + name;
    if (is_file(path)) files[name] = File::open(path).read_all(kMaxTokenizerFileBytes);
  }
  return files;
}

bool holds_tokenizer(const std::string& folder) {
  return is_file(VocabularyFile::path_in(folder)) || is_file(folder + "/" + kTokenizerFile) ||
         (is_file(folder + "/vocab.json") && is_file(folder + "/merges.txt"));
}

/// PEFT saves an adapter without a tokenizer, and means that of its base.
std::string home_of_tokenizer(const std::string& folder) {
  if (holds_tokenizer(folder) || !is_file(folder + "/" + kAdapterConfigFile)) return folder;
  return find_model(name_of_base(folder), ModelFiles::without_weights);
}

}  // namespace

bool has_tokenizer(const std::string& folder) { return holds_tokenizer(home_of_tokenizer(folder)); }

std::shared_ptr<Tokenizer> load_tokenizer(const std::string& folder) {
  return load_tokenizer(folder, TokenizerRules::transformers);
}

std::shared_ptr<Tokenizer> load_tokenizer(const std::string& folder, TokenizerRules rules) {
  const std::string home = home_of_tokenizer(folder);
  if (!holds_tokenizer(home)) {
    fail<InputError>("{} holds no tokenizer. Put the model's tokenizer.json there.", home);
  }
  if (is_file(home + "/run.json")) rules = TokenizerRules::file_alone;
  if (!is_file(VocabularyFile::path_in(home))) {
    BpeDefinition definition = read_bpe_definition(home, rules);
    if (!definition.unknown_class.empty()) {
      note(
          fmt::format("{}: tokenizer.json is taken as it is, and the class {:.60} of transformers "
                      "may give other ids.",
                      home, definition.unknown_class));
    }
    return bpe_tokenizer(std::move(definition));
  }
  const VocabularyFile file = VocabularyFile::read(home);
  if (file.type == "bytes") return byte_tokenizer();
  if (file.type == "chars") return char_tokenizer({file.characters});
  fail<InputError>("{} holds a tokenizer of the type '{}'. This version reads bytes and chars.",
                   home, file.type);
}

std::shared_ptr<Tokenizer> tokenizer_of_model(const std::string& folder, int64_t vocab_size) {
  return tokenizer_of_model(folder, vocab_size, TokenizerRules::transformers);
}

std::shared_ptr<Tokenizer> tokenizer_of_model(const std::string& folder, int64_t vocab_size,
                                              TokenizerRules rules) {
  const std::string home = home_of_tokenizer(folder);
  std::string reason = kNoTokenizer;
  try {
    if (holds_tokenizer(home)) return load_tokenizer(home, rules);
  } catch (const UnsupportedTokenizer& error) {
    reason = error.what();
  }
  return std::make_shared<AbsentTokenizer>(vocab_size, reason, tokenizer_files_in(home));
}

}  // namespace lockstep
