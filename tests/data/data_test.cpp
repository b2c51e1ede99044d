#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "data/samples/sampling.hpp"
#include "data/text/utf8.hpp"
#include "lockstep/data/corpus.hpp"
#include "lockstep/data/dataset.hpp"
#include "lockstep/data/shuffle.hpp"
#include "lockstep/data/text.hpp"
#include "lockstep/models/tokenizer_folder.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"

namespace lockstep::testing::data_test {
namespace {

using namespace std::string_literals;
using Ids = std::vector<int64_t>;
using Tokens = std::vector<Token>;

/// Each token is its own position.
Tokens positions(int64_t count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), 0);
  return tokens;
}

Ids starts(const TokenDataset& data, int64_t first, int64_t count) {
  return data.load(first, count).inputs.select(1, 0).to_vector<int64_t>();
}

TEST_CASE("byte order marks and line endings do not change a text") {
  const ScratchDir folder;
  for (const char* saved : {"é\n\nb\n", "\xEF\xBB\xBFé\r\n\r\nb\r\n", "é\r\rb\r", "é\r\n\nb\r"}) {
    CHECK(read_text(folder.write("a.txt", saved)) == "é\n\nb\n");
  }
}

TEST_CASE("what is not UTF-8 text is refused by name") {
  const ScratchDir folder;
  const std::pair<std::string, std::string> cases[] = {{"\xFE\xFF\0a"s, "UTF-16"},
                                                       {"\xFF\xFE\0\0"s, "UTF-32"},
                                                       {"a\0b\0"s, "zero byte"},
                                                       {"\x1F\x8B\x08", "gzip"},
                                                       {"a\n\xE9t", "a.txt:2"},
                                                       {"overlong \xC0\xAF", "0xC0"},
                                                       {"surrogate \xED\xA0\x80", "0xED"},
                                                       {"too large \xF4\x90\x80\x80", "0xF4"},
                                                       {"cut off \xE2\x82", "0xE2"}};
  for (const auto& [saved, cause] : cases) {
    CHECK_THROWS_WITH(read_text(folder.write("a.txt", saved)), mentions(cause));
  }
}

TEST_CASE("a folder gives its visible files in order, with end tokens between them") {
  const ScratchDir folder;
  for (const std::string name : {"d/c", "d/a/x", "d/b", "d/.hidden", "d/.git/y", "last"}) {
    folder.write(name, name.substr(name.size() - 1));
  }
  const auto tokens =
      read_corpus({folder.path() / "d", folder.path() / "last"}, *byte_tokenizer()).sequence;
  CHECK(tokens.read(0, tokens.size()) == Tokens{'x', 256, 'b', 256, 'c', 256, 't'});
}

TEST_CASE("chars numbers the characters by code point, and names one that it lacks") {
  const auto chars = char_tokenizer({"b😀a", "é\n"});
  CHECK(chars->vocab_size() == 5);
  CHECK(chars->encode("\nabé😀") == Tokens{0, 1, 2, 3, 4});
  CHECK_THROWS_WITH(chars->encode("a€"), mentions("'€' (U+20AC)"));
  CHECK_THROWS_WITH(chars->decode(Tokens{5}), mentions("token 5"));
}

TEST_CASE("bytes decodes to valid text whatever the tokens") {
  CHECK(byte_tokenizer()->decode(Tokens{0xC3, 0xA9, 256, 0xC3, 'a'}) == "é\uFFFDa");
}

TEST_CASE("any text survives a tokenizer that was saved and loaded") {
  std::mt19937 random(3);
  std::string text;
  for (int i = 0; i < 3000; ++i) {
    const char32_t code = random() % (0x80 << (i % 15));
    if (utf8::is_character(code)) utf8::append(text, code);
  }
  for (const auto& tokenizer : {byte_tokenizer(), char_tokenizer({text})}) {
    const ScratchDir folder;
    tokenizer->save(folder.path());
    CHECK(load_tokenizer(folder.path())->decode(tokenizer->encode(text)) == text);
    folder.write("vocabulary.json", "{\"type\": ");
    CHECK_THROWS_AS(load_tokenizer(folder.path()), InputError);
  }
}

TEST_CASE("the vocabulary file of version 1 stays as it is, and a newer one is refused") {
  const std::string sample = R"({"characters":"\naé","format_version":1,"type":"chars"})";
  const ScratchDir folder;
  folder.write("vocabulary.json", sample);
  const auto tokenizer = load_tokenizer(folder.path());
  CHECK(tokenizer->encode("éa\n") == Tokens{2, 1, 0});
  tokenizer->save(folder.path());
  CHECK(read_whole_file(folder.path() / "vocabulary.json") == sample + "\n");
  folder.write("vocabulary.json", R"({"format_version": 2})");
  CHECK_THROWS_WITH(load_tokenizer(folder.path()), mentions("format version 2"));
}

TEST_CASE("a keyed permutation reaches every index once, and any index can come first") {
  for (const int64_t size : {1, 2, 3, 4, 5, 63, 64, 65, 1000}) {
    std::set<int64_t> seen;
    for (int64_t i = 0; i < size; ++i) seen.insert(permuted(i, size, size));
    CHECK((std::ssize(seen) == size && *seen.begin() == 0 && *seen.rbegin() == size - 1));
  }
  Ids firsts(10);
  for (uint64_t key = 0; key < 5000; ++key) ++firsts[permuted(0, 10, key)];
  for (const int64_t count : firsts) CHECK(std::abs(count - 500) < 100);
}

TEST_CASE("without shuffling, sample i starts at token i times the context") {
  const auto data = training_windows(positions(11), {.context = 3, .shuffle = false});
  const TokenBatch batch = data->load(1, 3);
  CHECK(batch.inputs.to_vector<int64_t>() == Ids{3, 4, 5, 6, 7, 8, 0, 1, 2});
  CHECK(batch.targets.to_vector<int64_t>() == Ids{4, 5, 6, 7, 8, 9, 1, 2, 3});
  CHECK(batch.weight == 9);
}

TEST_CASE("a shuffled epoch tiles the tokens from its own offset, however it is batched") {
  std::mt19937 random(5);
  for (int round = 0; round < 40; ++round) {
    const int64_t context = 1 + random() % 6;
    const int64_t length = context + 1 + random() % 40;
    CAPTURE(context, length);
    const auto data = training_windows(positions(length), {.context = context, .seed = random()});
    std::set<int64_t> targets;
    for (int64_t epoch = 0; epoch < 150; ++epoch) {
      Ids order = starts(*data, epoch * data->size(), data->size());
      REQUIRE(order.back() == starts(*data, (epoch + 1) * data->size() - 1, 2)[0]);
      std::sort(order.begin(), order.end());
      const auto has_gap = [&](int64_t a, int64_t b) { return b - a != context; };
      REQUIRE(std::adjacent_find(order.begin(), order.end(), has_gap) == order.end());
      targets.insert({order.front() + 1, order.back() + context});
    }
    CHECK(*targets.begin() == 1);
    CHECK(*targets.rbegin() == length - 1);
  }
}

TEST_CASE("the order follows the seed and the epoch, and the hash the content") {
  const auto make = [](int64_t length, uint64_t seed) {
    return training_windows(positions(length), {.context = 1, .seed = seed});
  };
  const Ids order = starts(*make(51, 1), 0, 50);
  CHECK_FALSE(std::is_sorted(order.begin(), order.end()));
  CHECK(starts(*make(51, 1), 0, 50) == order);
  CHECK(starts(*make(51, 2), 0, 50) != order);
  CHECK(starts(*make(51, 1), 50, 50) != order);
  CHECK(make(51, 1)->hash() == make(51, 2)->hash());
  CHECK(make(51, 1)->hash() != make(52, 1)->hash());
  CHECK_THROWS_WITH(make(1, 0), mentions("too short"));
}

TEST_CASE("evaluation has every token but the first as a target once") {
  const auto data = evaluation_windows(positions(8), 3);
  REQUIRE(data->size() == 3);
  const TokenBatch all = data->load(0, 3);
  CHECK(all.targets.to_vector<int64_t>() == Ids{1, 2, 3, 4, 5, 6, 7, -100, -100});
  CHECK(all.weight == 7);
  CHECK(data->load(2, 1).inputs.to_vector<int64_t>() == Ids{6});
  CHECK_THROWS(data->load(2, 2));
}

TEST_CASE("shuffled indices visit each item once an epoch, however the samples are batched") {
  const std::vector<int64_t> all = shuffled_indices({.size = 74}, 37, 1);
  const std::vector<int64_t> first(all.begin(), all.begin() + 37);
  const std::vector<int64_t> second(all.begin() + 37, all.end());
  CHECK(first != second);
  CHECK(std::ranges::is_permutation(first, second));
  const std::set<int64_t> items(first.begin(), first.end());
  CHECK((items.size() == 37 && *items.begin() == 0 && *items.rbegin() == 36));
  CHECK(shuffled_indices({.first_sample = 36, .size = 2}, 37, 1) == std::vector{all[36], all[37]});
  CHECK(shuffled_indices({.size = 37}, 37, 2) != first);
  CHECK_THROWS_WITH(shuffled_indices({.size = 1}, 0), mentions("empty"));
}

}  // namespace
}  // namespace lockstep::testing::data_test
