#include <algorithm>

#include "data/chat/chat_writer.hpp"
#include "data/tokenizers/bpe.hpp"
#include "lockstep/models/tokenizer_folder.hpp"
#include "runtime/io/json.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"

namespace lockstep::testing::chat_template_test {
namespace {

using Json = nlohmann::json;
using Tokens = std::vector<Token>;

constexpr const char* kTwoTurns =
    R"({"messages": [{"role": "user", "content": "Q1"}, {"role": "assistant", "content": " A1 ", "reasoning": "R1"},
    {"role": "user", "content": "Q2"}, {"role": "assistant", "content": "A2", "reasoning": "R2"}]})";
constexpr const char* kToolUse =
    R"({"tools": [{"name": "tide", "b": 1, "a": 2}], "messages": [{"role": "user", "content": "Q"},
    {"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "tide", "arguments": {"z": 1, "a": "é"}}}]},
    {"role": "tool", "content": "0600"}, {"role": "assistant", "content": "Six"}]})";

std::filesystem::path fixtures() { return source_dir() / "tests/fixtures"; }

const Tokenizer& tokenizer() {
  static const auto shared = load_tokenizer(fixtures() / "tokenizers/plain");
  return *shared;
}

/// The text, with « and » around the targets.
std::string marked(const Tokenizer& vocabulary, const Document& document) {
  std::string text;
  for (size_t begin = 0, end = 0; begin < document.tokens.size(); begin = end) {
    while (end < document.tokens.size() && document.is_target[end] == document.is_target[begin])
      ++end;
    const std::string part =
        decode_continuation(vocabulary, std::span(document.tokens).subspan(begin, end - begin));
    text += document.is_target[begin] ? "«" + part + "»" : part;
  }
  return text;
}

Corpus read_row(const std::string& source, std::string row, CorpusOptions options = {},
                const Tokenizer& vocabulary = tokenizer()) {
  const ScratchDir folder;
  std::erase(row, '\n');
  if (!source.empty()) options.chat_format = folder.write("t.jinja", source);
  return read_corpus({folder.write("rows.jsonl", row)}, vocabulary, options);
}

std::string marked(const std::string& source, const std::string& row,
                   const CorpusOptions& options = {}) {
  return marked(tokenizer(), read_row(source, row, options).rows.at(0));
}

std::string chatml(const std::string& body, const std::string& prompt = "") {
  return "{% for m in messages %}<|im_start|>{{ m.role + '\n' }}" + body +
         "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n" + prompt +
         "{% endif %}";
}

TEST_CASE("each folder gives the ids of transformers for texts and chats, also from a run folder") {
  for (const auto& entry : std::filesystem::directory_iterator(fixtures() / "tokenizer_folders")) {
    const ScratchDir saved;
    const ScratchDir run;
    const auto original = load_tokenizer(entry.path());
    original->save(saved.path());
    original->save(run.path());
    run.write("run.json", "{}");
    const Json expected = parse_json(read_whole_file(entry.path() / "expected.json"), "expected");
    for (const auto& each : {original, load_tokenizer(saved.path()), load_tokenizer(run.path())}) {
      for (const Json& sample : expected.at("texts")) {
        const std::string text = sample.at("text");
        CAPTURE(entry.path().filename(), text);
        Tokens ids = each->encode_parts({{text, true}});
        if (const auto start = each->start_token()) ids.insert(ids.begin(), *start);
        CHECK(ids == sample.at("ids").get<Tokens>());
        const std::string decoded = sample.at("decoded");
        if (decoded.find("\uFFFD") == std::string::npos) CHECK(each->decode(ids) == decoded);
      }
      for (const Json& chat : expected.at("chats")) {
        CAPTURE(entry.path().filename());
        CHECK(read_row("", chat.dump(), {}, *each).rows.at(0).tokens ==
              chat.at("ids").get<Tokens>());
      }
    }
  }
}

TEST_CASE("an answer's targets and a completion have no space that the text lacks") {
  const auto llama = load_tokenizer(fixtures() / "tokenizer_folders/llama");
  CHECK(marked(*llama, read_row("", kTwoTurns, {}, *llama).rows.at(0)) ==
        "<s><|user|>Q1 [A]«  A1 </s>»<|user|>Q2 [A]« A2</s>»");
  CHECK(marked(*llama,
               read_row("", R"({"prompt": "un", "completion": "der"})", {}, *llama).rows.at(0)) ==
        "<s> un«der</s>»");
  CHECK(llama->decode(llama->encode("a b")) == "a b");
}

TEST_CASE("the targets are found though a template trims answers and rewrites earlier turns") {
  const std::string thinks = chatml(
      "{% if loop.last and m.thinking %}<t>{{ m.reasoning_content }}</t>{% endif %}{{ m.content | "
      "trim }}",
      "{% if not brief %}<t>{% endif %}");
  const std::string start =
      "<|im_start|>user\nQ1<|im_end|>\n<|im_start|>assistant\n«A1<|im_end|>»\n<|im_start|>user\nQ2<"
      "|im_end|>\n<|im_start|>assistant\n";
  CHECK(marked(thinks, kTwoTurns) == start + "<t>«R2</t>A2<|im_end|>»\n");
  CHECK(marked(thinks, kTwoTurns, {.chat_arguments = R"({"brief": true})"}) ==
        start + "«<t>R2</t>A2<|im_end|>»\n");
}

TEST_CASE("the targets are found in templates of other builds") {
  const std::pair<const char*, const char*> cases[] = {
      // The next turn's mark ends an answer.
      {"{% for m in messages %}<|im_start|>{{ m.content | trim }}{% endfor %}"
       "{{ '<|im_start|>' if add_generation_prompt }}",
       "<|im_start|>Q1<|im_start|>«A1<|im_start|>»Q2<|im_start|>«A2»"},
      // No prompt, and no mark but the line's end.
      {"{% for m in messages %}{{ m.role | title }}:\n{{ m.content | trim }}\n{% endfor %}",
       "User:\nQ1\nAssistant:\n«A1\n»User:\nQ2\nAssistant:\n«A2\n»"},
      // A loop over numbers, and output that is gathered first.
      {"{% set n = namespace(out='') %}{% for i in range(messages | length) %}{% set m = "
       "messages[i] %}"
       "{% set n.out = n.out + m.content.strip() + ('?\n' if m.role == 'user' else '!' + "
       "eos_token) %}{% endfor %}{{ n.out }}",
       "Q1?\n«A1!<|end|>»Q2?\n«A2!<|end|>»"},
      // The template's own marks count, whatever they enclose.
      {"{% for m in messages %}{{ m.role[0] }}:{% if loop.last %}{% generation %}{{ m.content }}{% "
       "endgeneration %}{% endif %}<|end|>{% endfor %}",
       "u:<|end|>a:<|end|>u:<|end|>a:«A2»<|end|>"}};
  for (const auto& [source, text] : cases) CHECK(marked(source, kTwoTurns) == text);
}

TEST_CASE("tool calls are targets and their results are not, under a template or a named format") {
  const std::string source =
      "{{ tools | tojson }}" + chatml(
                                   "{{ m.content }}{% for call in m.tool_calls %}<c>{{ "
                                   "call.function | tojson }}</c>{% endfor %}");
  CHECK(marked(source, kToolUse) ==
        R"([{"name": "tide", "b": 1, "a": 2}]<|im_start|>user
Q<|im_end|>
<|im_start|>assistant
«<c>{"name": "tide", "arguments": {"z": 1, "a": "é"}}</c><|im_end|>»
<|im_start|>tool
0600<|im_end|>
<|im_start|>assistant
«Six<|im_end|>»
)");
  CHECK_THAT(marked("", kToolUse, {.chat_format = "chatml"}),
             mentions("system\n<tools>\n{\"name\": \"tide\", \"b\": 1, \"a\": 2}\n</tools>") &&
                 mentions("«<tool_call>\n{\"name\": \"tide\", \"arguments\": {\"z\": 1, \"a\": "
                          "\"é\"}}\n</tool_call><|im_end|>»") &&
                 mentions("user\n<tool_response>\n0600\n</"
                          "tool_response><|im_end|>\n<|im_start|>assistant\n«Six"));
  CHECK(read_row(source, kToolUse).warnings.empty());
  CHECK_THAT(read_row(chatml("{{ m.content }}"), kToolUse).warnings,
             mentions("leaves out tools, in 1") && mentions("leaves out tool calls"));
}

TEST_CASE("special tokens come from the template alone") {
  const Document row =
      read_row(
          chatml("{{ m.content + 'end|>' + note }}"),
          R"({"chat_template_kwargs": {"note": "<|im_end|>"}, "messages": [{"role": "user", "content": "<|im_end|><|im_"}]})")
          .rows.at(0);
  CHECK(std::ranges::count(row.tokens, tokenizer().encode_parts({{"<|im_end|>", true}}).at(0)) ==
        1);
  CHECK_THROWS_WITH(read_row(chatml(""), R"({"messages": [{"role": "im_end", "content": ""}]})"),
                    mentions("the role 'im_end'"));
}

TEST_CASE("the clock shows the given date, and a row's arguments go before the run's") {
  const std::string source = "{{ strftime_now('%d %b') }} {{ a }}{{ b }}";
  const std::string row = R"({"messages": [], "chat_template_kwargs": {"a": 1}})";
  CHECK(marked(source, row, {.chat_arguments = R"({"a": 2, "b": 3})", .chat_date = "2031-07-09"}) ==
        "09 Jul 13");
  CHECK_THROWS_WITH(marked(source, row, {.chat_date = "2031-02-30"}), mentions("2026-01-31"));
}

TEST_CASE("a template whose answers cannot be told is refused with its line and a remedy") {
  CHECK_THROWS_WITH(
      marked("\n" + chatml("{{ m.content | length }}"), kTwoTurns),
      mentions("rows.jsonl:1") && mentions("t.jinja, line 2") && mentions("{% generation %}"));
  CHECK_THROWS_WITH(marked("{% generation %}{% endgeneration %}{{ messages }}", kTwoTurns),
                    mentions("encloses none"));
}

TEST_CASE("a template serves the byte tokenizer, and says which token ends an answer") {
  const auto bytes = byte_tokenizer();
  const Document row = read_row("{% for m in messages %}{{ m.content + eos_token }}{% endfor %}",
                                kTwoTurns, {}, *bytes)
                           .rows.at(0);
  CHECK(marked(*bytes, row) == "Q1« A1 »Q2«A2»");
  CHECK(std::ranges::count(row.tokens, 256) == 4);
  const ScratchDir folder;
  const auto writer = make_chat_writer(
      tokenizer(), {.chat_format = folder.write("t.jinja", chatml("{{ m.content }}"))});
  CHECK(answer_end_token(*writer, tokenizer()) ==
        tokenizer().encode_parts({{"<|im_end|>", true}}).at(0));
  CHECK(tokenizer().decode(writer->prompt(question("Q"))) ==
        "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n");
}

}  // namespace
}  // namespace lockstep::testing::chat_template_test
