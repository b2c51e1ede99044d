// Streaming into the cache, packing there, and mixing.
#include <fmt/core.h>

#include <map>
#include <numeric>
#include <random>
#include <thread>

#include "data/chat/chat_writer.hpp"
#include "data/corpus/encoding.hpp"
#include "data/samples/samples.hpp"
#include "data/samples/sampling.hpp"
#include "data/tokenizers/editing.hpp"
#include "lockstep/models/tokenizer_folder.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"

namespace lockstep::testing::token_cache_test {
namespace {

namespace fs = std::filesystem;

struct Cached : ScratchDir {
  EncodedCorpus encode(const std::string& file, const Tokenizer& tokenizer,
                       const CorpusOptions& options = {}, int threads = 2) const {
    return encode_files(select_files({path() / file}, 2), tokenizer, {options, cache, threads});
  }
  TokenCache cache{path() / "cache", true};
};

std::shared_ptr<Tokenizer> fixture(const std::string& name) {
  return load_tokenizer(source_dir() / "tests/fixtures" / name);
}

std::string counted_rows(int count) {
  std::string rows;
  for (int i = 0; i < count; ++i)
    rows += fmt::format("{{\"text\": \"{}{}\"}}\n", i, std::string(i * 7 % 23, 'a'));
  return rows;
}

TEST_CASE("a store on disk holds what one in memory does, beyond its pages too") {
  const ScratchDir folder;
  ByteStore stores[] = {ByteStore(), ByteStore::create(folder.path() / "store")};
  std::mt19937_64 random(1);
  for (int round = 0; round < 3000; ++round) {
    const std::string bytes(random() % 5000, static_cast<char>(round));
    const int64_t offset =
        round % 3 == 0 ? static_cast<int64_t>(random() % (stores[0].size() + 1)) : stores[0].size();
    for (ByteStore& store : stores) store.write(offset, bytes.data(), std::ssize(bytes));
  }
  const std::vector<char> expected = stores[0].get<char>(0, stores[0].size());
  REQUIRE(expected.size() > 4 << 20);
  CHECK((stores[1].get<char>(0, stores[1].size()) == expected));
  stores[1].finish();
  CHECK((ByteStore::open(folder.path() / "store").get<char>(0, std::ssize(expected)) == expected));
}

TEST_CASE_METHOD(Cached, "a text in chunks has the tokens and the hash of the whole") {
  std::mt19937 random(4);
  const std::vector<std::string> pieces{"the", " cat",   "s",  " ",   "  ",
                                        "\n",  "\n\n",   ".",  "'ll", "12345",
                                        "é",   "日本。", "\t", "<s>", "<|endoftext|>"};
  std::string text;
  while (text.size() < (is_sanitized() ? 220'000 : 620'000))
    text += pieces[random() % pieces.size()];
  write("a.txt", text);
  for (const char* name :
       {"tokenizers/plain", "tokenizers/split", "tokenizers/digits", "tokenizer_folders/llama",
        "tokenizer_folders/as_is", "tokenizer_folders/gemma"}) {
    INFO(name);
    const auto tokenizer = fixture(name);
    std::vector<Token> whole = tokenizer->encode_parts({{text, true}});
    if (const auto start = tokenizer->start_token(); start && whole[0] != start)
      whole.insert(whole.begin(), *start);
    const TokenSequence chunked = encode("a.txt", *tokenizer).sequence;
    CHECK((chunked.read(0, chunked.size()) == whole));
    CHECK(chunked.slice(5, 90'000).hash() == TokenSequence(whole).slice(5, 90'000).hash());
  }
}

TEST_CASE_METHOD(Cached, "the cache goes by content and settings, and mends itself") {
  const auto bytes = byte_tokenizer();
  const auto hash = [&](const EncodedCorpus& corpus) {
    return pack(corpus.rows, {.context = 16}, cache).samples->hash();
  };
  write("a.jsonl", counted_rows(6000) + R"({"text": "x", "mood": "y"})");
  const EncodedCorpus first = encode("a.jsonl", *bytes);
  CHECK(!first.was_cached);
  CHECK(hash(first) ==
        pack_documents(read_corpus({path() / "a.jsonl"}, *bytes).rows, {.context = 16})
            .samples->hash());
  fs::rename(path() / "a.jsonl", path() / "b.jsonl");
  const EncodedCorpus second = encode("b.jsonl", *bytes, {}, 1);
  CHECK(second.was_cached);
  CHECK_THAT(second.warnings, mentions("mood"));
  CHECK(!encode("b.jsonl", *bytes, {.special_tokens = false}).was_cached);
  CHECK(!encode("b.jsonl", *bytes, {.columns = {{"text", "mood"}}}).was_cached);
  CHECK(!encode("b.jsonl", *with_tokens(*bytes, {{"aa"}})).was_cached);

  const std::string expected = hash(first);
  for (const auto& entry : fs::recursive_directory_iterator(path() / "cache")) {
    if (entry.path().filename() == "0") fs::resize_file(entry.path(), 8);
  }
  CHECK(hash(encode("b.jsonl", *bytes)) == expected);
  write("b.jsonl", counted_rows(6000) + R"({"text": "z", "mood": "y"})");
  CHECK(hash(encode("b.jsonl", *bytes)) != expected);
}

TEST_CASE_METHOD(Cached,
                 "of several at once one fills the cache, and the first bad row is reported") {
  write("a.jsonl", counted_rows(9000));
  bool was_cached[3] = {};
  std::vector<std::jthread> threads;
  for (bool& result : was_cached)
    threads.emplace_back([&] { result = encode("a.jsonl", *byte_tokenizer()).was_cached; });
  threads.clear();
  CHECK(std::ranges::count(was_cached, false) == 1);
  write("bad.jsonl", counted_rows(5000) + "{}\n" + counted_rows(3000) + "?\n");
  for (int i = 0; i < 2; ++i)
    CHECK_THROWS_WITH(encode("bad.jsonl", *byte_tokenizer()), mentions("bad.jsonl:5001"));
}

// The order of a run's samples is part of its recipe.
TEST_CASE_METHOD(Cached, "packing on disk is best fit in the drawn order") {
  constexpr int64_t kContext = 40;
  write("a.jsonl", counted_rows(500));
  const std::vector<Document> rows = read_corpus({path() / "a.jsonl"}, *byte_tokenizer()).rows;
  const uint64_t key = mix(9, kDataStream);
  std::vector<std::vector<int64_t>> expected;
  std::multimap<int64_t, size_t> by_room;
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    const std::vector<Token>& tokens = rows[permuted(i, std::ssize(rows), key)].tokens;
    auto fullest = by_room.lower_bound(std::ssize(tokens) - 1);
    if (fullest == by_room.end()) {
      fullest = by_room.emplace(kContext, expected.size());
      expected.emplace_back();
    }
    const size_t index = by_room.extract(fullest).mapped();
    expected[index].insert(expected[index].end(), tokens.begin(), tokens.end() - 1);
    by_room.emplace(kContext - std::ssize(expected[index]), index);
  }
  const auto samples =
      pack(encode("a.jsonl", *byte_tokenizer()).rows, {.context = kContext, .seed = 9}, cache)
          .samples;
  REQUIRE(samples->size() == std::ssize(expected));
  for (int64_t i = 0; i < samples->size(); ++i)
    REQUIRE(samples->sample(i).inputs == expected[permuted(i, samples->size(), mix(key, 0))]);
}

std::shared_ptr<Samples> counting_from(Token first, int samples) {
  std::vector<Token> tokens(samples + 1);
  std::iota(tokens.begin(), tokens.end(), first);
  return windows_to_train(tokens, {.context = 1, .shuffle = false});
}

TEST_CASE("a mixture keeps to its weights at every point, and each source to its own order") {
  std::mt19937 random(6);
  for (uint64_t seed = 0; seed < 20; ++seed) {
    std::vector<WeightedSamples> sources;
    double total = 0;
    for (int i = 0; i < 2 + static_cast<int>(seed % 3); ++i) {
      sources.push_back({counting_from(1000 * i, 7 + i), 0.1 * (1 + random() % 50)});
      total += sources.back().weight;
    }
    const auto mixture = mixture_of(sources, seed);
    std::vector<int64_t> taken(sources.size());
    bool is_right = true;
    for (int64_t position = 0; position < 300; ++position) {
      const int64_t token = mixture->sample(position).inputs[0];
      const int64_t source = token / 1000;
      is_right &= token % 1000 == taken[source]++ % sources[source].samples->size();
      is_right &= std::abs(taken[source] - (position + 1) * sources[source].weight / total) <
                  sources.size();
    }
    CHECK(is_right);
  }
}

TEST_CASE("in whole batches an epoch ends with a short step") {
  const auto samples = in_whole_batches(counting_from(1, 5), 4);
  CHECK(samples->load(4, 6).targets.to_vector<int64_t>() ==
        std::vector<int64_t>{6, -100, -100, -100, 2, 3});
  CHECK(samples->load(6, 2).weight == 0);
}

TEST_CASE("the template that is saved for a format writes chats as that format does") {
  const ScratchDir folder;
  const std::string own = folder.write(
      "own.json",
      R"({"user_header": "{START} \"Q\":\\ ", "assistant_header": "A {{ }}: ", "ending": "\n", "answer_ending": "!{end}", "default_system": "é {%", "trims_content": true})");
  const char* const turns[] = {
      R"({"role": "user", "content": " a "})",
      R"({"role": "assistant", "content": " b\n"})",
      R"({"role": "assistant", "content": "c", "weight": 0, "reasoning_content": "r"})",
      R"({"role": "tool", "content": "t"})",
      R"({"role": "system", "content": [{"type": "text", "text": "s"}]})",
      R"({"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"x": "é"}}}, {"name": "g", "arguments": "{}"}]})"};
  std::mt19937 random(8);
  std::string rows;
  for (int i = 0; i < 60; ++i) {
    rows += R"({"messages": [)";
    for (size_t count = random() % 5; count > 0; --count)
      rows += fmt::format("{},", turns[random() % std::size(turns)]);
    rows += fmt::format("{}]{}}}\n", turns[random() % 2],
                        i % 3 == 0 ? R"(, "tools": [{"name": "f"}])" : "");
  }
  const std::string file = folder.write("a.jsonl", rows);
  for (const std::string& format :
       std::vector<std::string>{"chatml", "llama3", "llama3.1", "zephyr", "olmo", own}) {
    for (const auto& base :
         {byte_tokenizer(),
          with_tokens(*byte_tokenizer(), {{"<|im_end|>", true}, {"<|eot_id|>", true}})}) {
      INFO(format);
      const auto saved = with_chats_of(base, {.chat_format = format});
      const Corpus trained = read_corpus({file}, *saved, {.chat_format = format});
      const Corpus used = read_corpus({file}, *saved);
      for (size_t i = 0; i < trained.rows.size(); ++i) {
        REQUIRE(saved->decode(used.rows[i].tokens) == saved->decode(trained.rows[i].tokens));
        REQUIRE(used.rows[i].is_target == trained.rows[i].is_target);
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::testing::token_cache_test
