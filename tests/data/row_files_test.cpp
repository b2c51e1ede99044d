// The same rows in every file format and every form.
#include <fmt/core.h>
#include <zlib.h>
#include <zstd.h>

#include <nlohmann/json.hpp>
#include <random>

#include "data/corpus/data_files.hpp"
#include "lockstep/models/tokenizer_folder.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/skip.hpp"

namespace lockstep::testing::row_files_test {
namespace {

using Json = nlohmann::ordered_json;

/// Each row's text, with its targets in brackets and $ for the end token.
std::string shown(const Corpus& corpus) {
  std::string text;
  for (const Document& row : corpus.rows) {
    for (size_t i = 0; i < row.tokens.size(); ++i) {
      if (row.is_target[i] && (i == 0 || !row.is_target[i - 1])) text += '[';
      text += row.tokens[i] == 256 ? '$' : static_cast<char>(row.tokens[i]);
      if (row.is_target[i] && (i + 1 == row.tokens.size() || !row.is_target[i + 1])) text += ']';
    }
    text += '|';
  }
  return text;
}

Corpus read(const std::string& name, const std::string& content,
            const CorpusOptions& options = {}) {
  const ScratchDir folder;
  return read_corpus({folder.write(name, content)}, *byte_tokenizer(), options);
}

std::string row(const std::string& json, const CorpusOptions& options = {}) {
  return shown(read("a.jsonl", json, options));
}

TEST_CASE("version 1 reads all of a folder, so that its runs resume") {
  const ScratchDir folder;
  const std::string page = "<!doctype html><title>Lockstep: runs compared</title>";
  folder.write("a.txt", "abc");
  folder.write("curves.html", page);
  const auto tokens = [&](int version) {
    return read_corpus({folder.path()}, *byte_tokenizer(), {.version = version}).sequence.size();
  };
  CHECK(tokens(2) == 3);
  CHECK(tokens(1) >= 3 + page.size());
}

std::string gzipped(const std::string& text) {
  const ScratchDir folder;
  gzFile file = gzopen((folder.path() / "a").c_str(), "wb1");
  gzwrite(file, text.data(), text.size());
  gzclose(file);
  return read_whole_file(folder.path() / "a");
}

std::string zstd_of(const std::string& text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
  return packed;
}

std::string quoted_cell(const std::string& text) {
  std::string cell = "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

TEST_CASE("drawn rows read alike from every format, across the blocks in which files are read") {
  std::mt19937 random(3);
  const std::vector<std::string> pieces{"a",  " ", ",", ";", "\t", "\n", "\"",
                                        "\\", "{", "]", "é", "日", "😀"};
  const auto draw = [&] {
    std::string text = "x";
    for (size_t count = random() % 60; count > 0; --count) text += pieces[random() % pieces.size()];
    return text;
  };
  Json list = Json::array();
  std::string expected;
  std::string lines;
  std::string commas = "prompt,completion\n";
  std::string tabs = "\xEF\xBB\xBFMy rows\r\n\r\nid\tPrompt\t COMPLETION\t\r\n";
  for (int i = 0; i < 900; ++i) {
    const std::string prompt = draw();
    const std::string answer = draw();
    expected += fmt::format("{}[{}$]|", prompt, answer);
    list.push_back({{"prompt", prompt}, {"completion", answer}});
    lines += list.back().dump() + "\n";
    commas += fmt::format("{},{}\n", quoted_cell(prompt), quoted_cell(answer));
    tabs += fmt::format("{}\t{}\t{}\t\r\n\t\t\t\r\n", i, quoted_cell(prompt), quoted_cell(answer));
  }
  const std::string half = lines.substr(0, lines.size() / 2);
  const std::pair<std::string, std::string> files[] = {
      {"a.jsonl", lines},
      {"a.json", list.dump()},
      {"a.JSON", list.dump(2)},
      {"a.csv", commas},
      {"a.tsv", tabs},
      {"a.jsonl.gz", gzipped(half) + gzipped(lines.substr(half.size()))},
      {"a.jsonl.zst", zstd_of(half) + zstd_of(lines.substr(half.size()))},
      {"a.csv.gz", gzipped(commas)}};
  for (const auto& [name, content] : files) {
    INFO(name);
    CHECK((shown(read(name, content)) == expected));
  }
}

TEST_CASE("tables as people write them") {
  CHECK(shown(read("a.csv", "sep=;\nprompt;completion\n1,5; b\n")) == "1,5[ b$]|");
  CHECK(shown(read("a.csv", "prompt, completion\na, \"b, c\"\n")) == "a[b, c$]|");
  CHECK(shown(read("a.csv", ",text\n0,a 5\" disk\n,text\n1,b")) == "a[ 5\" disk$]|b[$]|");
  CHECK(shown(read("a.tsv", "prompt\tcompletion\n\"Hi\", I said\tok\n")) == "\"Hi\", I said[ok$]|");
  CHECK(shown(read("a.csv", "Q,A\na,42\n", {.columns = {{"prompt", "q"}, {"completion", "A"}}})) ==
        "a[42$]|");
  CHECK(read("a.csv", "a,b\n", {.version = 1}).sequence.size() == 4);
  CHECK(shown(read("a.csv", "prompt,completion,\"notes, misc\"\na, b,\n")) == "a[ b$]|");
  CHECK(shown(read("a.tsv", "text\na, b\n")) == "a[, b$]|");
  CHECK_THROWS_WITH(read("a.csv", "prompt,completion,\na,b, c\n"), mentions("has 3 cells"));
  CHECK_THROWS_WITH(read("a.csv", "q,a,type\nx,y,text\nx,y,chat\n"), mentions("no known form"));
  CHECK_THAT(read("a.csv", "prompt,,completion\na,b,c\n").warnings, mentions("number 2"));
  CHECK_THAT(read("a.tsv", "prompt\tcompletion\n\"a\tA\n2\"\tC\n").warnings,
             mentions("look like a row"));
  CHECK_THAT(read("a.jsonlines", "{\"text\": \"a\"}\n").warnings, mentions("like JSON Lines"));
}

TEST_CASE("a damaged file is refused with its cause") {
  const std::string text = R"({"text": "a"})";
  const std::tuple<std::string, std::string, std::string> cases[] = {
      {"a.csv", "question,answer\na,b\n", "data.columns"},
      {"a.csv", "prompt,completion\na,b\nc,d,e\n", "a.csv:3: this row has 3 cells"},
      {"a.csv", "prompt,completion\na\n", "a.csv:2: this row has 1 cells"},
      {"a.csv", "prompt,completion\na,\"b\nc,d\n", "a.csv:2: a quote is not closed"},
      {"a.csv", "prompt,completion\n\"a\"b,c\n", "a.csv:2: a quote is in the wrong place"},
      {"a.csv", "text,text\na,b\n", "two columns"},
      {"a.csv", "messages\n\"[{'role': 'user'}]\"\n", "json.dumps"},
      {"a.json", "[\n" + text + ",\n", "cut short"},
      {"a.json", "[\n" + text + ",\n\"b\"]", "a.json:3: a row must be an object"},
      {"a.json", "[\n" + text + ",\n{\"text\": \"b}\n]", "a.json:3"},
      {"a.jsonl.gz", gzipped(text).substr(0, 20), "ends too early"},
      {"a.jsonl.zst", zstd_of(text).substr(0, 12), "ends too early"},
      {"a.jsonl.gz", gzipped(text) + "junk", "cannot decompress"},
      {"a.jsonl.zst", zstd_of(std::string(40 << 20, 'a')), "limit"}};
  for (const auto& [name, content, cause] : cases)
    CHECK_THROWS_WITH(read(name, content), mentions(cause));
}

TEST_CASE("Parquet gives what JSON Lines gives") {
  SKIP_UNLESS(exists(binary_dir() / "lib/liblockstep_parquet.so"),
              "this build has no Apache Arrow");
  const auto file = [](const char* name) { return source_dir() / "tests/fixtures/rows" / name; };
  const CorpusOptions options{.chat_format = "zephyr"};
  const Corpus table = read_corpus({file("chats.parquet")}, *byte_tokenizer(), options);
  CHECK(shown(table) == shown(read_corpus({file("chats.jsonl")}, *byte_tokenizer(), options)));
  CHECK_THAT(table.warnings, mentions("\"image\" is not read, in 5") && !mentions("date"));
  CHECK_THROWS_WITH(read("a.parquet", read_whole_file(file("chats.parquet")).substr(0, 900)),
                    mentions("a.parquet as Parquet"));
}

TEST_CASE("every form of a chat gives the same tokens") {
  const std::string expected = "<|system|>\nS$\n<|user|>\nQ\nI$\n<|assistant|>\n[A$]\n|";
  for (
      const char* form :
      {R"({"messages": [{"role": "system", "content": "S"}, {"role": "user", "content": "Q\nI"}, {"role": "assistant", "content": "A"}]})",
       R"({"system": "S", "conversations": [{"from": "Human", "value": "Q\nI"}, {"from": "gpt", "value": "A"}]})",
       R"({"system": "S", "messages": "[{\"role\": \"user\", \"content\": [\"Q\\n\", {\"type\": \"text\", \"text\": \"I\"}]}, {\"role\": \"model\", \"content\": \"A\"}]"})",
       R"({"system": "S", "prompt": [{"role": "user", "content": "Q\nI"}], "completion": [{"role": "assistant", "content": "A"}]})",
       R"({"system_prompt": "S", "prompt": "Q\nI", "completion": "A"})",
       R"({"system": "S", "prompt": "Q\nI", "completion": "[{\"role\": \"assistant\", \"content\": \"A\"}]"})",
       R"({"system": "S", "prompt": "Q\nI", "completion": [{"role": "user", "content": "Q\nI"}, {"role": "assistant", "content": "A"}]})",
       R"({"system": "S", "prompt": [{"role": "user", "content": "Q\nI"}], "completion": [{"role": "user", "content": "Q\nI"}, {"role": "assistant", "content": "A"}]})",
       R"({"system": "S", "instruction": "Q", "input": "I", "output": "A", "history": [], "text": "", "id": 7})",
       R"({"system": "S", "Instruction": "Q", "context": "I", "response": "A", "category": "x", "notes": ""})"}) {
    INFO(form);
    for (const char* format : {"auto", "zephyr"}) {
      const Corpus corpus = read("a.jsonl", form, {.chat_format = format});
      CHECK(shown(corpus) == expected);
      CHECK(corpus.warnings.empty());
    }
  }
  CHECK(
      row(R"({"text": "T", "s": "S", "turns": [{"who": "user", "say": "Q\nI"}, {"who": "bot", "say": "A"}]})",
          {.columns = {{"messages", "turns"},
                       {"role", "who"},
                       {"content", "say"},
                       {"system", "s"}}}) == expected);
}

TEST_CASE("what is marked as not to be learned is no target") {
  const auto chat = [](const std::string& mark) {
    return R"({"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "wrong", )" +
           mark +
           R"(}, {"role": "user", "content": "Q"}, {"role": "assistant", "content": "right"}]})";
  };
  const ScratchDir folder;
  const std::string marked = folder.write(
      "t.jinja",
      "{% for m in messages %}{% if m.role == 'assistant' %}{% generation %}{{ m.content + "
      "eos_token }}{% endgeneration %}{% else %}{{ m.content }}{% endif %}{% endfor %}");
  for (const std::string& format : {std::string("auto"), std::string("zephyr"), marked}) {
    for (const char* mark :
         {R"("weight": 0)", R"("loss_mask": 0)", R"("train": "False")", R"("masked": true)"}) {
      CHECK_THAT(row(chat(mark), {.chat_format = format}),
                 !mentions("[wrong") && mentions("wrong$") && mentions("[right$]"));
    }
    CHECK_THAT(row(chat(R"("loss": true)"), {.chat_format = format}), mentions("[wrong$]"));
  }
  CHECK_NOTHROW(row(R"({"messages": [{"role": "user", "content": "Q"}], "documents": "see there"})",
                    {.version = 1}));
  CHECK_THAT(row(chat(R"("train": false)"), {.version = 1}), mentions("[wrong$]"));
  CHECK_THAT(
      row(R"({"prompt": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "old"}, {"role": "user", "content": "Q"}], "completion": "new"})"),
      !mentions("[old") && mentions("[new$]"));
  CHECK(row(R"({"prompt": "a", "completion": "b", "label": false})") == "ab$|");
  CHECK(row(R"({"text": "ab", "label": 0})") == "a[b$]|");
  CHECK(
      row(R"({"input_ids": [97, 98, 99, 0], "labels": [-100, -100, 99, 0], "attention_mask": [1, 1, 1, 0]})") ==
      "ab[c]|");
}

TEST_CASE("ShareGPT's function calls are tool calls") {
  const CorpusOptions options{.chat_format = "zephyr"};
  CHECK(
      row(R"({"conversations": [{"from": "human", "value": "Q"}, {"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"x\": 1}}"}, {"from": "observation", "value": "2"}], "tools": "[{\"name\": \"f\"}]"})",
          options) ==
      row(R"({"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1}}}]}, {"role": "tool", "content": "2"}], "tools": [{"name": "f"}]})",
          options));
}

TEST_CASE("what is not read is named") {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"text": "a", "weight": 0.5})", "\"weight\" is not read"},
      {R"({"text": "a", "instruction": "b", "output": "c"})", "\"output\" is not read"},
      {R"({"messages": [{"role": "user", "content": "a", "train": true}]})", "only the assistant"},
      {R"({"messages": [{"role": "user", "content": "a", "audio": "b"}]})", "\"audio\""},
      {R"({"messages": [{"role": "assistant", "content": "Let me look.", "tool_calls": [{"name": "tide"}]}]})",
       "leaves out tool calls"},
      {R"({"messages": [{"role": "assistant", "content": "Six.", "reasoning_content": "Count."}]})",
       "leaves out reasoning"},
      {R"({"messages": [{"role": "assistant", "content": [{"type": "reasoning", "text": "Count."}, "Six."]}]})",
       "leaves out reasoning"},
      {R"({"messages": [{"role": "assistant", "content": "", "refusal": "No."}]})",
       "leaves out refusals"},
      {R"({"messages": [{"role": "user", "content": "a", "name": "Moss"}]})", "speakers' names"},
      {R"({"system": "a", "messages": [{"role": "system", "content": "b"}]})", "gives way"}};
  for (const auto& [json, remark] : cases)
    CHECK_THAT(read("a.jsonl", json).warnings, mentions(remark));
}

TEST_CASE("a start or end token that the data spells out is read, and not doubled") {
  const auto tokenizer = load_tokenizer(source_dir() / "tests/fixtures/tokenizer_folders/llama");
  const ScratchDir folder;
  const auto corpus = [&](const char* name, const char* content, int version = 2) {
    return read_corpus({folder.write(name, content)}, *tokenizer, {.version = version});
  };
  const auto counts = [&](const std::vector<Token>& tokens) {
    return std::pair(std::ranges::count(tokens, tokenizer->start_token()),
                     std::ranges::count(tokens, tokenizer->end_token()));
  };
  const char* const spelled = R"({"text": "<s>the cat</s>"})";
  const Document now = corpus("a.jsonl", spelled).rows[0];
  CHECK(counts(now.tokens) == std::pair<int64_t, int64_t>(1, 1));
  CHECK(corpus("a.jsonl", spelled, 1).rows[0].tokens.size() > now.tokens.size());
  CHECK(counts(corpus("a.txt", "<s>the cat").sequence.read(0, 2)).first == 1);
  CHECK(counts(corpus("a.txt", "<s>the cat", 1).sequence.read(0, 2)).first == 2);
}

TEST_CASE("a folder's other splits and its documentation are left out, with a note") {
  const ScratchDir folder;
  for (const char* name : {"d/README.md", "d/data/train-0.csv", "d/data/test-0.csv",
                           "d/data/valid.csv", "code/train.py", "code/test.py", "code/main.py"})
    folder.write(name, "");
  const auto names = [&](const char* path, Split split, int version = 2,
                         const std::vector<std::string>& held_out = {}) {
    std::string all;
    const DataFiles selected = select_files({folder.path() / path}, version, split, held_out);
    for (const std::filesystem::path file : selected.files) all += file.filename().string() + " ";
    return all + (selected.notes.empty() ? "" : "noted");
  };
  CHECK(names("d", Split::training) == "train-0.csv noted");
  CHECK(names("d", Split::validation) == "valid.csv noted");
  CHECK(names("d", Split::training, 1) == "README.md test-0.csv train-0.csv valid.csv noted");
  CHECK(names("code", Split::training) == "main.py test.py train.py ");
  CHECK(names("code", Split::training, 2, {folder.path() / "d/../code/main.py"}) ==
        "test.py train.py noted");
}

}  // namespace
}  // namespace lockstep::testing::row_files_test
