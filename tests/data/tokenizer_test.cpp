// The fixtures come from scripts/fixtures/tokenizers_and_chats.py.
#include <algorithm>
#include <random>

#include "lockstep/data/corpus.hpp"
#include "lockstep/models/tokenizer_folder.hpp"
#include "runtime/io/json.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"

namespace lockstep::testing::tokenizer_test {
namespace {

using Json = nlohmann::json;
using Tokens = std::vector<Token>;

const std::vector<std::string> kStyles{"plain", "digits", "split", "inverted"};

std::filesystem::path fixture(const std::string& style) {
  return source_dir() / "tests/fixtures/tokenizers" / style;
}

Json read_json(const std::filesystem::path& path) {
  return parse_json(read_whole_file(path), path);
}

std::string text_of_targets(const Tokenizer& tokenizer, const Document& document) {
  Tokens targets;
  for (size_t i = 0; i < document.tokens.size(); ++i) {
    if (document.is_target[i]) targets.push_back(document.tokens[i]);
  }
  return tokenizer.decode(targets);
}

/// The plain fixture, with one value of its tokenizer.json replaced.
std::shared_ptr<Tokenizer> patched(const std::string& pointer, const std::string& value) {
  Json document = read_json(fixture("plain") / "tokenizer.json");
  document[Json::json_pointer(pointer)] = parse_json(value, "patch");
  const ScratchDir folder;
  folder.write("tokenizer.json", document.dump());
  return load_tokenizer(folder.path());
}

std::shared_ptr<Tokenizer> with_template(const std::string& source) {
  const ScratchDir folder;
  load_tokenizer(fixture("plain"))->save(folder.path());
  folder.write("chat_template.jinja", source);
  return load_tokenizer(folder.path());
}

TEST_CASE("each style of tokenizer gives the ids of `tokenizers`, also once saved") {
  for (const std::string& style : kStyles) {
    const ScratchDir folder;
    load_tokenizer(fixture(style))->save(folder.path());
    const auto tokenizer = load_tokenizer(folder.path());
    const Json expected = read_json(fixture(style) / "expected.json");
    for (const Json& entry : expected.at("texts")) {
      const std::string text = entry.at("text");
      CAPTURE(style, text);
      Tokens ids = tokenizer->encode_parts({{text, true}});
      if (const auto start = tokenizer->start_token()) ids.insert(ids.begin(), *start);
      CHECK(ids == entry.at("ids").get<Tokens>());
      CHECK(tokenizer->encode(text) == entry.at("literal").get<Tokens>());
      const std::string decoded = entry.at("decoded");
      // `tokenizers` takes the letters of an added token for the spellings of bytes.
      if (decoded.find("\uFFFD") == std::string::npos) CHECK(tokenizer->decode(ids) == decoded);
    }
  }
}

TEST_CASE("each chat template is recognised, and gives the ids of `transformers`") {
  for (const std::string& style : kStyles) {
    CAPTURE(style);
    const auto tokenizer = load_tokenizer(fixture(style));
    const ChatFormat format = chat_format(*tokenizer);
    const Json expected = read_json(fixture(style) / "expected.json");
    for (const Json& chat : expected.at("chats")) {
      std::vector<ChatMessage> messages;
      for (const Json& each : chat.at("messages")) {
        messages.push_back({each.at("role"), each.at("content")});
      }
      CHECK(encode_chat(*tokenizer, format, messages).tokens == chat.at("ids").get<Tokens>());
      messages.pop_back();
      CHECK(encode_chat(*tokenizer, format, messages, true).tokens ==
            chat.at("prompt").get<Tokens>());
    }
  }
}

TEST_CASE("case 22: one start token, and every answer's end is a target though it also pads") {
  const auto tokenizer = load_tokenizer(fixture("split"));
  const ScratchDir folder;
  const auto path = folder.write(
      "chat.jsonl", R"({"messages": [{"role": "user", "content": "a<|eot_id|><|begin_of_text|>"},)"
                    R"({"role": "assistant", "content": "b"}, {"role": "user", "content": "c"},)"
                    R"({"role": "assistant", "content": "d<|eot_id|>"}]})");
  const Document chat = read_corpus({path}, *tokenizer).rows.at(0);
  CHECK(chat.tokens[0] == tokenizer->start_token());
  CHECK(std::count(chat.tokens.begin(), chat.tokens.end(), tokenizer->start_token()) == 1);
  CHECK(std::count(chat.tokens.begin(), chat.tokens.end(), tokenizer->end_token()) == 4);
  CHECK(text_of_targets(*tokenizer, chat) == "b<|eot_id|>d<|eot_id|><|eot_id|>");
}

TEST_CASE("only answers are targets, and a special token cannot be pieced together") {
  const auto chatml = load_tokenizer(fixture("digits"));
  const Document chat =
      encode_chat(*chatml, chat_format(*chatml), {{"user", "a"}, {"assistant", "b"}});
  CHECK(text_of_targets(*chatml, chat) == "b<|im_end|>");
  CHECK(chatml->encode_parts({{"<|im", true}, {"_end|>", false}}) == chatml->encode("<|im_end|>"));

  const auto bytes = byte_tokenizer();
  const Document plain =
      encode_chat(*bytes, chat_format(*bytes), {{"user", "a"}, {"assistant", "b"}});
  CHECK(bytes->decode(plain.tokens) == "<|user|>\na\n<|assistant|>\nb\n");
  CHECK(std::count(plain.is_target.begin(), plain.is_target.end(), true) == 2);
}

TEST_CASE("an unknown template is refused, and a format can be given") {
  const std::string chatml = load_tokenizer(fixture("digits"))->chat_template().source;
  for (const std::string& source :
       {std::string("[INST] {{ messages[0].content }} [/INST]"), chatml + "{{ '<think>' }}",
        "Note: " + chatml, chatml + "Go."}) {
    CAPTURE(source);
    CHECK_THROWS_WITH(chat_format(*with_template(source)), mentions("data.chat_format"));
  }
  const auto tokenizer = with_template("unknown");
  const ScratchDir folder;
  const auto path = folder.write("f.json", R"({"user_header": "Q: ", "ending": "\n",
      "assistant_header": "A:\n", "answer_ending": "{end}", "trims_content": true})");
  const Document chat =
      encode_chat(*tokenizer, chat_format(*tokenizer, path), {{"user", " a "}, {"assistant", "b"}});
  CHECK(tokenizer->decode(chat.tokens) == "Q: a\nA:\nb<|end|>");
  CHECK(text_of_targets(*tokenizer, chat) == "b<|end|>");
  CHECK_THROWS_WITH(chat_format(*tokenizer, folder.write("g.json", R"({"endng": ""})")),
                    mentions("endng"));
}

TEST_CASE("what we would compute wrongly is refused by name") {
  const auto split = [](const std::string& pattern, const std::string& behavior) {
    return R"({"type": "Split", "pattern": {"Regex": ")" + pattern + R"("}, "behavior": ")" +
           behavior + R"("})";
  };
  const std::array<std::string, 3> cases[] = {
      {"/model/type", R"("Unigram")", "Unigram"},
      {"/model/dropout", "0.1", "dropout"},
      {"/model/end_of_word_suffix", R"("</w>")", "end_of_word_suffix"},
      {"/model/merges/0", R"("zz zz")", "zz zz"},
      {"/model/vocab/a", "99999999999", "99999999999"},
      {"/model/vocab", "[]", "damaged"},
      {"/normalizer", R"({"type": "Precompiled"})", "Precompiled"},
      {"/pre_tokenizer", R"({"type": "UnicodeScripts"})", "UnicodeScripts"},
      {"/pre_tokenizer", "null", "ByteLevel"},
      {"/pre_tokenizer", split("a", "Doubled"), "Doubled"},
      {"/pre_tokenizer", split("\\\\h+", "Isolated"), "\\h"},
      {"/pre_tokenizer", split("a{1,3}+", "Isolated"), "}+"},
      {"/pre_tokenizer", split("a*", "Isolated"), "empty matches"},
      {"/post_processor", R"({"type": "RobertaProcessing"})", "RobertaProcessing"},
      {"/decoder", R"({"type": "CTC"})", "CTC"}};
  for (const auto& [pointer, value, name] : cases) {
    CHECK_THROWS_WITH(patched(pointer, value), mentions(name) && mentions("tokenizer.json"));
  }
  CHECK_THROWS_WITH(load_tokenizer(fixture("plain"))->encode("\xC3("), mentions("not UTF-8"));
  std::string heap = "a";
  for (int i = 0; i < 200; ++i) heap += "\u0307\u0323";
  CHECK_THROWS_WITH(load_tokenizer(fixture("split"))->encode(heap), mentions("combining marks"));
}

TEST_CASE("the tokenizer.json that bytes writes for other programs gives the same tokens") {
  const ScratchDir folder;
  byte_tokenizer()->save(folder.path());
  std::filesystem::remove(folder.path() / "vocabulary.json");
  const auto as_bpe = load_tokenizer(folder.path());
  CHECK(as_bpe->encode(" é\n\x7F😀") == byte_tokenizer()->encode(" é\n\x7F😀"));
  CHECK(as_bpe->end_token() == 256);
}

TEST_CASE("any text decodes to itself, and one huge word is no trouble") {
  const auto tokenizer = load_tokenizer(fixture("plain"));
  const std::string pieces[] = {" ", "\n", "a", "the", "'s", "1", "é", "世", "😀", "<|end|>", "="};
  std::mt19937 random(7);
  std::string text;
  for (int i = 0; i < 5000; ++i) text += pieces[random() % std::size(pieces)];
  text += std::string(300'000, 'a') + std::string(300'000, ' ') + "b";
  CHECK((tokenizer->decode(tokenizer->encode(text)) == text));
}

}  // namespace
}  // namespace lockstep::testing::tokenizer_test
