// The vocabulary, added tokens, decoder and post-processor of tokenizer.json.
#include "data/tokenizers/byte_alphabet.hpp"
#include "data/tokenizers/tokenizer_json.hpp"

namespace lockstep::tokenizer_json {
namespace {

class PipelineReader {
 public:
  PipelineReader(const Json& document, BpeDefinition& result)
      : document_(document), is_byte_level_(is_byte_level(document)), result_(result) {}

  void read() && {
    if (!is_word_piece(document_)) check_model(document_.at("model"));
    read_text_stages(document_, result_);
    for (const Json* stage : stages_of(document_, "decoder", "decoders")) read_decoder(*stage);
    is_word_piece(document_) ? read_word_pieces(document_.at("model"))
                             : read_model(document_.at("model"));
    for (const Json& entry : member(document_, "added_tokens")) read_added_token(entry);
    read_post_processor();
  }

 private:
  /// `text` is a token's, with its bytes already plain if the tokenizer is byte-level.
  void name_token(Token token, const std::string& text) {
    if (token >= std::ssize(result_.bytes_of_token)) result_.bytes_of_token.resize(token + 1);
    std::string& bytes = result_.bytes_of_token[token] = text;
    if (joining_prefix_)
      bytes =
          text.starts_with(*joining_prefix_) ? text.substr(joining_prefix_->size()) : " " + text;
    for (const auto& [from, to] : decoded_as_) {
      for (size_t at = bytes.find(from); at != std::string::npos;
           at = bytes.find(from, at + to.size())) {
        bytes.replace(at, from.size(), to);
      }
    }
  }

  std::optional<std::string> bytes_of(std::string_view spelling) const {
    return is_byte_level_ ? alphabet_.bytes_of(spelling) : std::string(spelling);
  }

  static void check_model(const Json& model) {
    const std::string type = text_of(model, "type");
    if (type.empty() ? !model.contains("merges") : type != "BPE") {
      refuse("the model type " + (type.empty() ? "without merges" : type));
    }
    if (!member(model, "dropout").is_null() && model.at("dropout") != 0) refuse("BPE dropout");
    for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!text_of(model, affix).empty()) refuse(affix);
    }
  }

  void read_model(const Json& model) {
    const Json& vocabulary = model.at("vocab");
    for (const auto& [spelling, id] : vocabulary.get_ref<const Json::object_t&>()) {
      const auto bytes = bytes_of(spelling);
      name_token(token_from(id), bytes.value_or(spelling));
      if (bytes) result_.words.add_token(*bytes, token_from(id));
    }
    if (vocabulary.empty()) refuse("an empty vocabulary");
    if (!is_byte_level_) {
      read_byte_fallback(vocabulary, flag(model, "byte_fallback"));
    } else if (flag(model, "byte_fallback") && !result_.words.loses_nothing()) {
      refuse("byte_fallback after ByteLevel");
    }
    result_.words.prefers_whole_words = flag(model, "ignore_merges");
    result_.words.fuses_unknown = flag(model, "fuse_unk");
    const std::string unknown = text_of(model, "unk_token");
    if (vocabulary.contains(unknown)) result_.words.unknown = token_from(vocabulary.at(unknown));
    for (const Json& merge : model.at("merges")) read_merge(merge);
  }

  void read_word_pieces(const Json& model) {
    if (is_byte_level_) refuse("WordPiece after ByteLevel");
    const Json& vocabulary = model.at("vocab");
    for (const auto& [spelling, id] : vocabulary.get_ref<const Json::object_t&>()) {
      name_token(token_from(id), spelling);
      result_.words.add_token(spelling, token_from(id));
    }
    const std::string unknown = text_of(model, "unk_token");
    if (!vocabulary.contains(unknown)) refuse("WordPiece without its unk_token in the vocabulary");
    result_.words.unknown = token_from(vocabulary.at(unknown));
    result_.words.word_piece = {text_of(model, "continuing_subword_prefix"),
                                model.at("max_input_chars_per_word").get<int64_t>()};
  }

  void read_byte_fallback(const Json& vocabulary, bool is_used) {
    std::array<Token, 256> tokens{};
    tokens.fill(WordModel::kNone);
    for (int byte = 0; byte < 256; ++byte) {
      const Json& id = member(vocabulary, fmt::format("<0x{:02X}>", byte).c_str());
      if (id.is_null()) continue;
      if (is_used) tokens[byte] = token_from(id);
      if (decodes_bytes_) byte_tokens_[token_from(id)] = static_cast<char>(byte);
    }
    for (const auto& [token, byte] : byte_tokens_) result_.bytes_of_token[token] = byte;
    result_.words.start_from_characters(tokens);
  }

  /// "a b" in older files, and ["a", "b"] in newer ones.
  void read_merge(const Json& merge) {
    std::string_view left = (merge.is_string() ? merge : merge.at(0)).get_ref<const std::string&>();
    std::string_view right;
    if (merge.is_string()) {
      right = left.substr(left.find(' ') + 1);
      left = left.substr(0, left.find(' '));
    } else {
      right = merge.at(1).get_ref<const std::string&>();
    }
    const auto first = bytes_of(left);
    const auto second = bytes_of(right);
    if (!first || !second)
      refuse("a merge of characters that stand for no bytes, " + merge.dump() + ",");
    if (!result_.words.add_merge(*first, *second)) {
      fail<InputError>("the merge {:.200} has no tokens. Fetch the file again.", merge.dump());
    }
  }

  void read_decoder(const Json& stage) {
    const std::string type = text_of(stage, "type");
    if (type == (is_byte_level_ ? "ByteLevel" : "Fuse")) {
      is_fused_ = true;
    } else if (is_byte_level_) {
      refuse("the decoder " + type + " with ByteLevel");
    } else if (type == "WordPiece") {
      joining_prefix_ = text_of(stage, "prefix");
      result_.drops_leading_space = true;
      for (const char* ending : {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"}) {
        if (flag(stage, "cleanup", true))
          decoded_as_.emplace_back(std::string(" ") + ending, ending);
      }
    } else if (type == "ByteFallback") {
      decodes_bytes_ = true;
    } else if (type == "Replace" && !text_of(stage.at("pattern"), "String").empty()) {
      decoded_as_.emplace_back(text_of(stage.at("pattern"), "String"), text_of(stage, "content"));
    } else if (type == "Metaspace" && !text_of(stage, "replacement").empty()) {
      decoded_as_.emplace_back(text_of(stage, "replacement"), " ");
      result_.drops_leading_space =
          text_of(stage, "prepend_scheme") != "never" && flag(stage, "add_prefix_space", true);
    } else if (type == "Strip" && is_fused_ && stage.at("content") == " " &&
               stage.at("start") <= 1 && stage.at("stop") == 0) {
      result_.drops_leading_space = stage.at("start") == 1;
    } else {
      refuse("the decoder " + stage.dump());
    }
  }

  void read_added_token(const Json& entry) {
    AddedToken added{text_of(entry, "content"), token_from(entry.at("id")),
                     flag(entry, "special"),    flag(entry, "lstrip"),
                     flag(entry, "rstrip"),     flag(entry, "single_word")};
    const bool follows_normalizer = flag(entry, "normalized");
    const std::string text(follows_normalizer ? result_.normalised({added.text}).view().bytes
                                              : added.text);
    if (text.empty()) refuse("an empty added token");
    if (!byte_tokens_.contains(added.token)) name_token(added.token, text);
    result_.added_tokens.insert(added.token);
    if (added.is_special) result_.special_tokens.insert(added.token);
    if (follows_normalizer && !added.is_special) {
      added.text = text;
      return result_.normalised_tokens.add(added);
    }
    // Special tokens are found in the raw text, where it is known whose words they are.
    if (follows_normalizer && (text != added.text || makes_letters_alike())) {
      refuse("the normalised special token " + added.text);
    }
    result_.raw_tokens.add(added);
  }

  bool makes_letters_alike() const {
    return std::ranges::any_of(
        stages_of(document_, "normalizer", "normalizers"),
        [](const Json* stage) { return text_of(*stage, "type").starts_with("NFK"); });
  }

  void read_post_processor() {
    for (const Json* stage : stages_of(document_, "post_processor", "processors")) {
      const std::string type = text_of(*stage, "type");
      if (type == "ByteLevel") continue;  // it changes offsets alone
      if (type == "BertProcessing" && result_.words.word_piece) {
        result_.start_token = known_token(stage->at("cls").at(1));
        result_.end_token = known_token(stage->at("sep").at(1));
        continue;
      }
      if (type != "TemplateProcessing") refuse("the post-processor " + type);
      bool is_after_text = false;
      for (const Json& piece : stage->at("single")) {
        is_after_text |= piece.contains("Sequence");
        if (piece.contains("Sequence")) continue;
        const std::string name = text_of(piece.at("SpecialToken"), "id");
        const Json& ids = stage->at("special_tokens").at(name).at("ids");
        std::optional<Token>& token = is_after_text ? result_.end_token : result_.start_token;
        if ((is_after_text && !result_.words.word_piece) || token || ids.size() != 1) {
          refuse("a post-processor that adds more than a start token, here " + name + ",");
        }
        token = known_token(ids.at(0));
      }
    }
  }

  Token known_token(const Json& id) const {
    if (token_from(id) < std::ssize(result_.bytes_of_token)) return token_from(id);
    fail<InputError>("the token {} is outside the tokenizer's vocabulary.", id.dump());
  }

  const Json& document_;
  const bool is_byte_level_;
  const ByteAlphabet alphabet_;
  BpeDefinition& result_;
  // Of the decoder.
  std::vector<std::pair<std::string, std::string>> decoded_as_;
  std::optional<std::string> joining_prefix_;  // tokens without it start with a space
  bool decodes_bytes_ = false;
  bool is_fused_ = false;
  std::map<Token, char> byte_tokens_;
};

}  // namespace

void read_pipeline(const Json& document, BpeDefinition& definition) {
  PipelineReader(document, definition).read();
}

}  // namespace lockstep::tokenizer_json
