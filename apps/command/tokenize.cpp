#include <algorithm>
#include <filesystem>
#include <utility>

#include "apps/command/data_options.hpp"
#include "apps/text/encoding_setup.hpp"
#include "data/corpus/cached_text.hpp"
#include "data/tokenizers/bpe.hpp"
#include "data/tokens/token_file.hpp"
#include "lockstep/models/hub.hpp"
#include "lockstep/models/tokenizer_folder.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"

namespace lockstep::command {
namespace {

using Use = Option::Use;

std::shared_ptr<Tokenizer> tokenizer_of(const std::string& model) {
  if (model == "bytes") return byte_tokenizer();
  return load_tokenizer(find_model(model, ModelFiles::without_weights));
}

/// The rows of plain text, one after the other.
TokenSequence joined(const EncodedCorpus& corpus, const TokenCache& cache,
                     const std::string& file) {
  if (corpus.rows.size() == 0) return corpus.sequence;
  const std::shared_ptr<ByteStore> tokens = cache.scratch();
  corpus.rows.for_each([&](int64_t, std::span<const MarkedToken> row) {
    if (row.size() > 2 && std::ranges::count(row, false, &MarkedToken::is_target) > 1) {
      fail<InputError>(
          "{} has prompts or chats, and a token file cannot say which tokens are targets. Train "
          "on that file itself.",
          file);
    }
    for (const MarkedToken each : row) tokens->push(each.token());
  });
  tokens->finish();
  return {std::make_shared<CachedText>(tokens, cache, ""), tokens->count<Token>()};
}

void write(const TokenSequence& tokens, const Tokenizer& tokenizer, const Arguments& arguments) {
  const std::string path = arguments.text("--out");
  if (tokens.size() == 0)
    fail<InputError>("{} is empty. Give it some text.", arguments.text("FILE"));
  tokens.save(path, tokenizer.vocab_size());
  print_result(arguments.has("--json") ? fmt::format("{{\"tokens\": {}}}\n", tokens.size())
                                       : fmt::format("{}: {} tokens\n", path, tokens.size()));
}

void check_destination(const std::filesystem::path& path) {
  if (data_kind(path) != DataKind::tokens) {
    fail<InputError>("--out is {}, but a token file's name must end in .bin.", path.string());
  }
  if (!is_directory(absolute(path).parent_path())) {
    fail<InputError>("--out is {}, but there is no such folder. Create it.", path.string());
  }
  if (exists(path) && !(is_regular_file(path) && (is_empty(path) || has_token_header(path)))) {
    fail<InputError>(
        "--out would overwrite {}, which Lockstep did not write. Name another file, or remove it.",
        path.string());
  }
}

template <class Items>
std::string json_list(const Items& items) {
  std::string text = "[";
  for (const auto item : items) text += fmt::format("{}{}", text.size() == 1 ? "" : ", ", item);
  return text + "]";
}

void print_json(const EncodedCorpus& corpus) {
  if (corpus.rows.size() == 0) {
    const std::vector<Token> ids = corpus.sequence.read(0, corpus.sequence.size());
    print_result("{\"ids\": " + json_list(ids) + "}\n");
    return;
  }
  const char* lead = "{\"rows\": [";
  corpus.rows.for_each([&](int64_t, std::span<const MarkedToken> marked) {
    const Document row = unmarked(marked);
    print_result(fmt::format("{}\n{{\"ids\": {}, \"targets\": {}}}", std::exchange(lead, ","),
                             json_list(row.tokens), json_list(row.is_target)));
  });
  print_result("\n]}\n");
}

std::string shown(const Tokenizer& tokenizer, Token token) {
  const std::string text = decode_continuation(tokenizer, {&token, 1});
  if (text.empty() && token == tokenizer.end_token()) return "(end)";
  std::string quoted = "\"";
  for (const char byte : text) {
    if (byte == '\n' || byte == '"' || byte == '\\') {
      quoted += {'\\', byte == '\n' ? 'n' : byte};
    } else if (static_cast<unsigned char>(byte) < ' ') {
      quoted += fmt::format("\\x{:02x}", static_cast<int>(byte));
    } else {
      quoted += byte;
    }
  }
  return quoted + '"';
}

void print_tokens(const Tokenizer& tokenizer, const Document& document) {
  std::string text;
  for (size_t i = 0; i < document.tokens.size(); ++i) {
    text += fmt::format("{:7} {:6} {}\n", document.tokens[i], document.is_target[i] ? "target" : "",
                        shown(tokenizer, document.tokens[i]));
  }
  print_result(text);
}

void print_table(const EncodedCorpus& corpus, const Tokenizer& tokenizer) {
  constexpr int64_t kBlock = 1 << 16;
  for (int64_t begin = 0; begin < corpus.sequence.size(); begin += kBlock) {
    Document block;
    block.append(corpus.sequence.read(begin, std::min(kBlock, corpus.sequence.size() - begin)),
                 true);
    block.is_target[0] = begin > 0;
    print_tokens(tokenizer, block);
  }
  int64_t number = 0;
  corpus.rows.for_each([&](int64_t, std::span<const MarkedToken> row) {
    print_result(fmt::format("row {}\n", ++number));
    print_tokens(tokenizer, unmarked(row));
  });
}

int handle_tokenize(const Arguments& arguments) {
  if (arguments.has("--out")) check_destination(arguments.text("--out"));
  const auto tokenizer = tokenizer_of(arguments.text("MODEL"));
  const std::string file = arguments.text("FILE");
  const Encoding encoding = apps::make_encoding(corpus_options(arguments), "none");
  // An earlier output in the folder is no input.
  std::vector<std::string> outputs;
  if (arguments.has("--out")) outputs.push_back(arguments.text("--out"));
  std::error_code is_absent;
  if (!outputs.empty() && std::filesystem::equivalent(file, outputs[0], is_absent))
    fail<InputError>("--out would overwrite {}, which is being read. Name another file.", file);
  const EncodedCorpus corpus =
      encode_files(select_files({file}, encoding.corpus.version, Split::all, outputs, "the output"),
                   *tokenizer, encoding);
  print_message("{}", corpus.warnings);
  if (arguments.has("--out")) {
    write(joined(corpus, encoding.cache, file), *tokenizer, arguments);
  } else if (arguments.has("--json")) {
    print_json(corpus);
  } else {
    print_table(corpus, *tokenizer);
  }
  return 0;
}

const RegisterCommand tokenize_command({
    "tokenize",
    "Write a token file, or show the tokens and which are targets",
    with_data_options({{"MODEL", Use::required,
                        "A run folder, a Hugging Face folder or name, or bytes"},
                       {"FILE", Use::required, "Text, rows or tokens; a file or a folder"},
                       {"--out", Use::optional, "The token file to write, NAME.bin"},
                       {"--json", Use::flag, "Print JSON"}}),
    handle_tokenize,
});

}  // namespace
}  // namespace lockstep::command
