#include "runtime/io/safetensors.hpp"

#include <sys/stat.h>

#include <cmath>

#include "lockstep/runtime/error.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/faults.hpp"

namespace lockstep::testing::safetensors_test {
namespace {

using safetensors::Reader;

std::string file_of(const std::string& header, const std::string& data, uint64_t length = 0) {
  if (length == 0) length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + data;
}

std::string entry(const std::string& name, const std::string& type, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + type + R"(","shape":[)" + shape +
         R"(],"data_offsets":[)" + offsets + "]}";
}

// 1 and -2 in each floating type, and then an I16.
const std::string kHeader =
    R"({"__metadata__":{"format":"pt"},)" + entry("h", "F16", "2", "12,16") + "," +
    entry("f", "F32", "1,2", "0,8") + "," + entry("none", "F32", "0,3", "8,8") + "," +
    entry("b", "BF16", "2", "8,12") + "," + entry("i", "I16", "", "16,18") + "} ";
const std::string kData("\0\0\x80\x3f\0\0\0\xc0\x80\x3f\0\xc0\0\x3c\0\xc0\x07\0", 18);

TEST_CASE("ranges of each floating type are read as fp32") {
  const ScratchDir folder;
  const Reader reader(folder.write("x", file_of(kHeader, kData)));
  CHECK(reader.metadata().at("format") == "pt");
  CHECK(reader.entries().size() == 5);
  for (const char* name : {"f", "b", "h"}) {
    std::vector<float> values(3);
    reader.read_floats(reader.at(name), 0, 2, values.data());
    reader.read_floats(reader.at(name), 1, 1, &values[2]);
    CHECK(values == std::vector<float>{1, -2, -2});
    CHECK_THROWS_WITH(reader.read_floats(reader.at(name), 1, 2, values.data()), mentions(name));
  }
  float value = 0;
  CHECK_THROWS_WITH(reader.read_floats(reader.at("i"), 0, 1, &value), mentions("I16"));
  CHECK_THROWS_WITH(reader.at("other"), mentions("has no tensor 'other'"));
}

TEST_CASE("a file is written in pieces of any size, and read back") {
  const ScratchDir folder;
  const std::string path = folder.path() / "x";
  std::vector<uint16_t> halves(3000);
  for (size_t i = 0; i < halves.size(); ++i) halves[i] = 0x3f80 + i;
  safetensors::Writer writer(path, {{"a", DType::bfloat16, {30, 100}}}, {{"k", "v"}});
  CHECK(writer.header().size() % 8 == 0);
  writer.append(halves.data(), 14);
  CHECK_THROWS_WITH(writer.finish(), mentions("5986 bytes fewer"));
  CHECK_THROWS_WITH(writer.append(halves.data(), 6000), mentions("14 bytes more"));
  writer.append(&halves[7], 5986);
  writer.finish();

  const Reader reader(path);
  CHECK(reader.at("a").shape == Shape{30, 100});
  std::vector<float> values(2999);
  reader.read_floats(reader.at("a"), 1, 2999, values.data());
  std::vector<float> expected;
  for (int i = 1; i < 3000; ++i) expected.push_back(std::ldexp(1 + i % 128 / 128.0F, i / 128));
  CHECK(values == expected);
  CHECK_THROWS_WITH(safetensors::Writer(path, {{"a"}, {"a"}}),
                    mentions("another tensor named 'a'"));
}

TEST_CASE("a bad file is refused with its name and its fault") {
  const auto one = [](const std::string& type, const std::string& shape, const std::string& at) {
    return file_of("{" + entry("a", type, shape, at) + "}", "1234");
  };
  const auto two = [](const std::string& name, const std::string& at) {
    return file_of("{" + entry("a", "U8", "2", "0,2") + "," + entry(name, "U8", "2", at) + "}",
                   "1234");
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"abc", "too few"},
      {file_of("{}", "", ~uint64_t{0}), "claims a header of 18446744073709551615"},
      {file_of("{}", "", 3), "cut short"},
      {file_of("[]", ""), "must be an object"},
      {file_of("{", ""), "no valid JSON"},
      {file_of("{\"\xff\":1}", ""), "no valid JSON"},
      {file_of(std::string(100000, '['), ""), "nested"},
      {file_of(R"({"a":{}})", ""), "a has no 'dtype'"},
      {file_of(R"({"__metadata__":{"k":1}})", ""), "must be a string"},
      {one("F128", "1", "0,4"), "unknown type 'F128'"},
      {one("F32", "-1", "0,4"), "not -1"},
      {one("F32", "1.0", "0,4"), "not 1.0"},
      {one("F32", "4294967296,4294967296", "0,0"), "overflows"},
      {one("F32", "0,4294967296,4294967296", "0,0"), "overflows"},
      {one("F32", "1,1,1,1,1,1,1,1,1", "0,4"), "9 axes"},
      {one("F32", "1", "4,0"), "offsets 4 to 0"},
      {one("F32", "1", "0,4,8"), "2 items"},
      {one("F32", "2", "0,8"), "cut short"},
      {one("U8", "2", "0,2"), "too long"},
      {one("U8", "2", "2,4"), "starts at offset 2"},
      {two("b", "1,3"), "'b' starts at offset 1"},
      {two("a", "2,4"), "'a' appears twice"}};
  const ScratchDir folder;
  for (const auto& [content, fault] : cases) {
    const std::string path = folder.write("bad.safetensors", content);
    CHECK_THROWS_AS(Reader(path), InputError);
    CHECK_THROWS_WITH(Reader(path), mentions(path) && mentions(fault));
  }

  const std::string huge = folder.write("huge", file_of("{}", "", 200'000'000));
  std::filesystem::resize_file(huge, 300'000'000);
  CHECK_THROWS_WITH(Reader(huge), mentions("at most 100000000"));
  const std::string pipe = folder.path() / "pipe";
  REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
  CHECK_THROWS_WITH(Reader(pipe), mentions("no regular file"));
}

TEST_CASE("a fuzzed file is refused, or all its bytes belong to one tensor each") {
  const ScratchDir folder;
  const std::string path = folder.path() / "x";
  int accepted = 0;
  for (uint64_t seed = 0; seed < 3000; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    std::string header = mutated(kHeader, dice);
    if (dice.below(3) == 0) header = mutated(header, dice);
    overwrite(path, file_of(header, kData, dice.below(10) == 0 ? dice.below(400) : 0));
    std::optional<Reader> reader;
    try {
      reader.emplace(path);
    } catch (const InputError& error) {
      REQUIRE_THAT(error.what(), mentions(path));
      continue;
    }
    ++accepted;
    std::string data;
    for (const safetensors::Entry& each : reader->entries()) {
      std::string bytes(each.bytes, '\0');
      reader->read(each, 0, each.shape.numel(), bytes.data());
      data += bytes;
    }
    REQUIRE(data == kData);
  }
  CHECK(accepted > 30);
}

}  // namespace
}  // namespace lockstep::testing::safetensors_test
