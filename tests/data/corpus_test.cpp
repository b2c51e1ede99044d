#include "lockstep/data/corpus.hpp"

#include <algorithm>
#include <fstream>
#include <random>
#include <utility>

#include "lockstep/data/dataset.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/models/tokenizer_folder.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"

namespace lockstep::testing::corpus_test {
namespace {

using Ids = std::vector<int64_t>;
using Tokens = std::vector<Token>;
using Marks = std::vector<bool>;

std::vector<Document> rows_of(const std::string& content) {
  const ScratchDir folder;
  return read_corpus({folder.write("rows.jsonl", content)}, *byte_tokenizer()).rows;
}

std::string hash_of(const std::string& content) {
  return pack_documents(rows_of(content), {.context = 8}).samples->hash();
}

/// The tokens `first`, `first` + 1, ..., of which those after the prompt are targets.
Document counting(Token first, int length, int prompt) {
  Document document;
  for (int i = 0; i < length; ++i) document.append(Tokens{first + i}, i >= prompt);
  return document;
}

template <class Integer>
std::string bytes_of(const std::vector<Integer>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Integer)};
}

std::string header_of(std::vector<uint32_t> words) {
  words.resize(256);
  return bytes_of(words);
}

Tokens all_of(const TokenSequence& tokens) { return tokens.read(0, tokens.size()); }

TEST_CASE("text is a target as a whole, and of a completion only the answer and its end") {
  const auto rows = rows_of(R"({"text": "ab", "id": 1})"
                            "\n"
                            R"({"prompt": "ab", "completion": "c"})");
  CHECK(rows.at(0).tokens == Tokens{'a', 'b', 256});
  CHECK(rows.at(0).is_target == Marks{false, true, true});
  CHECK(rows.at(1).tokens == Tokens{'a', 'b', 'c', 256});
  CHECK(rows.at(1).is_target == Marks{false, false, true, true});
}

TEST_CASE("rows read alike however they were saved") {
  const std::string a = R"({"text": "é"})";
  const std::string b = R"({"prompt": "p", "completion": "c"})";
  const std::string mark = "\xEF\xBB\xBF";
  const std::string clean = hash_of(a + "\n" + b + "\n");
  for (const std::string& saved :
       {mark + a + "\r\n" + b + "\r\n", "\n" + a + "\n \t\n\n" + b, mark + a + "\n" + mark + b,
        R"( {"text": "\u00e9", "messages": null} )"
        "\n" +
            b}) {
    CHECK(hash_of(saved) == clean);
  }
  CHECK(hash_of(a + "\n" + R"({"prompt": "", "completion": "pc"})") ==
        hash_of(a + "\n" + R"({"text": "pc"})"));
  CHECK(hash_of(a + "\n" + R"({"prompt": "pc", "completion": ""})") != clean);
}

// Users' runs record it, and would not resume if it changed.
TEST_CASE("the hash of rows stays as it is") {
  CHECK(hash_of(R"({"text": "ab"})"
                "\n"
                R"({"prompt": "p", "completion": "c"})") == "b15e3e1e36198cec");
}

TEST_CASE("bytes that the tokenizer lacks are counted in a warning") {
  const auto tokenizer = load_tokenizer(source_dir() / "tests/fixtures/tokenizers/digits");
  const ScratchDir folder;
  const std::string whole = folder.write("whole.txt", "a b");
  CHECK(read_corpus({whole}, *tokenizer).warnings.empty());
  CHECK_THAT(read_corpus({whole, folder.write("odd.txt", "a\1b\1")}, *tokenizer).warnings,
             mentions("for 2 of") && mentions("odd.txt"));
  const std::string rows =
      folder.write("odd.jsonl", R"({"prompt": "\u0001", "completion": "a\u0001"})"
                                "\n"
                                R"({"messages": [{"role": "assistant", "content": "\u0001"}]})");
  CHECK_THAT(read_corpus({rows}, *tokenizer).warnings, mentions("for 3 of"));
}

TEST_CASE("a bad row is reported with its file and line") {
  const std::pair<std::string, std::string> cases[] = {
      {R"({"text": "cut off)", "no valid JSON"},
      {R"({"text": 5})", "text must be a string"},
      {R"({"text": "a", "text": "b"})", "twice"},
      {R"({"text": "\ud800"})", "surrogate"},
      {R"(["text"])", "array"},
      {R"({"question": "a", "answer": "b"})", "data.columns"},
      {R"({"completion": "a"})", "prompt"},
      {R"({"text": "a", "prompt": "b", "completion": "c"})", "more than one form"},
      {R"({"messages": "a"})", "must be a list"},
      {R"({"messages": [{"role": "user"}]})", "content"},
      {R"({"messages": [{"role": "judge", "content": ""}]})", "'judge'"},
      {R"({"messages": [{"role": "assistant", "tool_calls": 1}]})", "tool_calls"},
      {R"({"messages": [{"role": "assistant", "content": "", "weight": 0.5}]})", "weight"},
      {"{\"text\": \"caf\xE9\"}", "not UTF-8"},
      {std::string(1'000'000, '['), "nested"},
      {R"({"text": ")" + std::string(17 << 20, 'a') + "\"}", "limit"}};
  for (const auto& [row, cause] : cases) {
    CHECK_THROWS_WITH(rows_of("{\"text\": \"a\"}\r\n\r\n" + row),
                      mentions("rows.jsonl:3") && mentions(cause));
  }
}

TEST_CASE("packing in order, with a batch as long as its longest sample") {
  const auto data = pack_documents({counting(10, 3, 0), counting(20, 4, 2), counting(30, 3, 0)},
                                   {.context = 6, .shuffle = false})
                        .samples;
  REQUIRE(data->size() == 2);
  const TokenBatch both = data->load(0, 2);
  CHECK(both.inputs.to_vector<int64_t>() == Ids{10, 11, 20, 21, 22, 30, 31, 0, 0, 0});
  CHECK(both.targets.to_vector<int64_t>() == Ids{11, 12, -100, 22, 23, 31, 32, -100, -100, -100});
  CHECK(both.document_starts.to_vector<int64_t>() == Ids{0, 0, 2, 2, 2, 0, 0, 2, 2, 2});
  CHECK(both.weight == 6);
  CHECK(data->load(3, 1).inputs.to_vector<int64_t>() == Ids{30, 31});
}

TEST_CASE("every epoch has each target once, in its own order") {
  std::mt19937 random(2);
  for (int round = 0; round < 20; ++round) {
    const PackOptions options{.context = 4 + round, .seed = random(), .pack = round % 4 != 0};
    std::vector<Document> documents;
    Ids expected;
    for (int i = 0; i < 60; ++i) {
      const int length = 1 + random() % 30;
      const int prompt = random() % 2 == 0 ? 1 : 2 + random() % 9;
      documents.push_back(counting(100 * i, length, prompt));
      const int kept = prompt == 1 ? length : std::min<int>(length, options.context + 1);
      for (int at = prompt; at < kept; ++at) expected.push_back(100 * i + at);
    }
    const PackedDocuments packed = pack_documents(documents, options);
    CHECK(packed.targets == std::ssize(expected));
    Ids previous;
    for (int64_t epoch = 0; epoch < 2; ++epoch) {
      const TokenBatch batch =
          packed.samples->load(epoch * packed.samples->size(), packed.samples->size());
      CHECK(batch.inputs.size(1) <= options.context);
      Ids targets = batch.targets.to_vector<int64_t>();
      std::erase(targets, TokenBatch::kNoTarget);
      CHECK(targets != std::exchange(previous, targets));
      std::sort(targets.begin(), targets.end());
      CHECK(targets == expected);
    }
  }
}

TEST_CASE("rows that do not fit are counted; case 21: data without targets is an error") {
  const Document too_late = counting(0, 9, 6);
  CHECK(pack_documents({counting(0, 5, 2), counting(0, 6, 2), too_late, counting(0, 9, 1)},
                       {.context = 4})
            .describe_cuts() == "2 rows truncated, 1 split, 1 left out for having no target");
  CHECK_THROWS_WITH(pack_documents({too_late}, {.context = 4}), mentions("beyond the context"));
  CHECK_THROWS_WITH(pack_documents(rows_of(R"({"messages": [{"role": "user", "content": "a"}]})"),
                                   {.context = 64}),
                    mentions("no targets"));
}

TEST_CASE("a packed document has the loss that it has alone") {
  GPT2 model({.layers = 2, .heads = 2, .width = 16, .context = 32, .vocab = 64});
  const std::vector<Document> documents{counting(1, 9, 3), counting(20, 5, 1), counting(40, 12, 8)};
  const auto loss_sum = [&](const TokenBatch& batch) {
    return model(batch.inputs, batch.targets, batch.document_starts).item<double>() * batch.weight;
  };
  double alone = 0;
  for (const Document& document : documents) {
    alone += loss_sum(pack_documents({document}, {.context = 32}).samples->load(0, 1));
  }
  TokenBatch packed = pack_documents(documents, {.context = 32}).samples->load(0, 1);
  CHECK(std::abs(loss_sum(packed) - alone) < 3e-5);
  packed.document_starts = {};
  CHECK(std::abs(loss_sum(packed) - alone) > 1e-3);
}

TEST_CASE("token files of every kind are read, and join into one sequence") {
  const ScratchDir folder;
  const std::string narrow = bytes_of<uint16_t>({7, 65535, 9});
  folder.write("d/a.bin", narrow);
  folder.write("d/b.bin", header_of({20240520, 1, 3}) + narrow);
  folder.write("d/c.bin", header_of({20240801, 7, 2}) + bytes_of<uint32_t>({70000, 1}));
  folder.write("d/d.txt", "x");
  Corpus corpus = read_corpus({folder.path() / "d"}, *byte_tokenizer(), {.vocab_size = 70001});
  const Tokens expected{7, 65535, 9, 7, 65535, 9, 70000, 1, 'x'};
  CHECK(all_of(corpus.sequence) == expected);
  const auto wide = folder.path() / "wide.bin";
  corpus.sequence.save(wide, 70001);
  CHECK(all_of(TokenSequence::open(wide, 70001)) == expected);
  CHECK(all_of(corpus.split_off(0.5).sequence) == Tokens{65535, 9, 70000, 1, 'x'});
  CHECK(all_of(corpus.sequence) == Tokens{7, 65535, 9, 7});
}

TEST_CASE("the token file of version 1 stays as it is") {
  const auto sample = source_dir() / "tests/fixtures/tokens_v1.bin";
  const TokenSequence tokens = TokenSequence::open(sample, 257);
  CHECK(byte_tokenizer()->decode(all_of(tokens)) == "in lockstep\n");
  const ScratchDir folder;
  tokens.save(folder.path() / "again.bin", 257);
  CHECK(read_whole_file(folder.path() / "again.bin") == read_whole_file(sample));
}

TEST_CASE("a bad token file is refused") {
  const std::pair<std::string, std::string> cases[] = {
      {"abc", "odd number"},
      {"\x93NUMPY\x01 ", "NumPy file"},
      {bytes_of<uint16_t>({1, 2, 300}), "position 2 is 300"},
      {bytes_of(std::vector<uint32_t>(300, 99)), "32 or 64 bits"},
      {header_of({20240520, 1, 5}) + "ab", "cut off"},
      {header_of({20240520, 1, 0}).substr(0, 100), "cut off"},
      {header_of({20240520, 2, 0}), "version 2"},
      {header_of({20240326, 3}), "20240326"},
      {header_of({20240520, 1, 0, 0x54534B4C, 2}), "format version 2"},
      {header_of({20240520, 1, 0, 0x54534B4C, 1, 0, 0, 0, 50257}), "50257"}};
  const ScratchDir folder;
  for (const auto& [content, cause] : cases) {
    CHECK_THROWS_WITH(TokenSequence::open(folder.write("a.bin", content), 257),
                      mentions("a.bin") && mentions(cause));
  }
}

TEST_CASE("a token file of a terabyte opens, and is checked as it is read") {
  constexpr int64_t kTokens = int64_t{1} << 39;
  const ScratchDir folder;
  const auto path = folder.write("sparse.bin", "");
  std::filesystem::resize_file(path, 2 * kTokens);
  const auto put = [&](int64_t position, uint16_t token) {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    file.seekp(2 * position) << bytes_of<uint16_t>({token});
  };
  const std::string blank = TokenSequence::open(path, 257).hash();
  put(kTokens - 1, 5);
  put(100'000, 999);
  const TokenSequence tokens = TokenSequence::open(path, 257);
  CHECK(tokens.hash() != blank);
  CHECK(tokens.read(kTokens - 2, 2) == Tokens{0, 5});
  CHECK(training_windows(tokens, {.context = 8})->load(int64_t{1} << 35, 2).weight == 16);
  CHECK_THROWS_WITH(tokens.read(99'999, 4), mentions("position 100000 is 999"));
  std::filesystem::resize_file(path, 64);
  CHECK_THROWS_WITH(tokens.read(0, 1), mentions("changed"));
}

}  // namespace
}  // namespace lockstep::testing::corpus_test
