// Reads event files by TensorBoard's rules, with a decoder that shares nothing with the writer.
#include <array>
#include <bit>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <utility>

#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"

namespace lockstep::testing::tensorboard_test {
namespace {

namespace fs = std::filesystem;
using Bytes = std::string_view;

uint32_t crc32c(Bytes bytes) {
  uint32_t crc = ~0U;
  for (const uint8_t byte : bytes) {
    uint32_t entry = (crc ^ byte) & 0xff;
    for (int bit = 0; bit < 8; ++bit) entry = entry % 2 == 1 ? entry / 2 ^ 0x82F63B78 : entry / 2;
    crc = entry ^ (crc >> 8);
  }
  return ~crc;
}

Bytes take(Bytes& from, size_t count) {
  REQUIRE(count <= from.size());
  return std::exchange(from, from.substr(count)).substr(0, count);
}

uint64_t fixed(Bytes bytes) {
  uint64_t value = 0;
  for (size_t i = bytes.size(); i-- > 0;) value = value * 256 + static_cast<uint8_t>(bytes[i]);
  return value;
}

Bytes take_checked(Bytes& from, size_t count) {
  const Bytes content = take(from, count);
  const uint32_t crc = crc32c(content);
  REQUIRE(fixed(take(from, 4)) == static_cast<uint32_t>((crc >> 15 | crc << 17) + 0xA282EAD8));
  return content;
}

uint64_t take_varint(Bytes& from) {
  const uint64_t byte = fixed(take(from, 1));
  return byte < 128 ? byte : byte - 128 + 128 * take_varint(from);
}

struct Message {
  std::map<uint64_t, uint64_t> numbers;
  std::map<uint64_t, std::vector<Bytes>> parts;

  explicit Message(Bytes bytes) {
    while (!bytes.empty()) {
      const uint64_t key = take_varint(bytes);
      if (key % 8 == 2) {
        parts[key / 8].push_back(take(bytes, take_varint(bytes)));
      } else {
        numbers[key / 8] =
            key % 8 == 0 ? take_varint(bytes) : fixed(take(bytes, key % 8 == 1 ? 8 : 4));
      }
    }
  }
};

using Series = std::vector<std::pair<uint64_t, float>>;

std::map<std::string, Series> read_scalars(const fs::path& folder) {
  std::map<std::string, Series> scalars;
  for (const fs::path& file : std::set<fs::path>(fs::directory_iterator(folder), {})) {
    const std::string content = read_whole_file(file);
    Bytes rest = content;
    const auto next = [&] { return Message(take_checked(rest, fixed(take_checked(rest, 8)))); };
    REQUIRE(next().parts.at(3)[0] == "brain.Event:2");
    while (!rest.empty()) {
      Message event = next();
      const uint64_t step = event.numbers.at(2);
      if (event.parts.contains(7) && Message(event.parts[7][0]).numbers.at(1) == 1) {  // a start
        for (auto& [tag, series] : scalars) {
          std::erase_if(series, [&](const auto& point) { return point.first >= step; });
        }
        continue;
      }
      Message summary(event.parts.at(5)[0]);
      for (const Bytes bytes : summary.parts[1]) {
        const Message value(bytes);
        scalars[std::string(value.parts.at(1)[0])].emplace_back(
            step, std::bit_cast<float>(static_cast<uint32_t>(value.numbers.at(2))));
      }
    }
  }
  return scalars;
}

TEST_CASE("event files and memory.csv hold each step once, after a resume that repeats steps") {
  REQUIRE(crc32c("123456789") == 0xE3069283);
  const Workspace space;
  const std::string train =
      "train base.yaml log.tensorboard=true log.gradient_norms=true checkpoint=3 --out run";
  REQUIRE(space.run(train + " --stop-after 5").status == 0);
  const std::set<fs::path> checkpoints(fs::directory_iterator(space.path() / "run/checkpoints"),
                                       {});
  fs::remove_all(*checkpoints.rbegin());  // as if the run had been killed after step 5
  const Outcome resumed = space.run(train + " --resume");
  REQUIRE_THAT(resumed.err, mentions("resuming after step 3"));

  std::map<std::string, Series> expected;
  std::istringstream lines(space.read("run/metrics.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    const auto json = nlohmann::json::parse(line);
    const auto expect = [&](const char* tag, float value) {
      expected[tag].emplace_back(json["step"], value);
    };
    expect("train/loss", json["loss"]);
    expect("train/lr", json["lr"]);
    expect("grad_norm/wte.weight", json["grad_norms"]["wte.weight"]);
    if (json["step"] == 1)
      expected["validation/loss"].emplace_back(0, json["initial_validation_loss"]);
    if (json.contains("validation_loss")) expect("validation/loss", json["validation_loss"]);
  }
  auto scalars = read_scalars(space.path() / "run/tensorboard");
  CHECK(scalars["train/loss"].size() == 6);
  for (const auto& [tag, series] : expected) CHECK(scalars[tag] == series);

  std::string steps;
  std::istringstream rows(space.read("run/memory.csv"));
  for (std::string row; std::getline(rows, row);) steps += row.substr(0, row.find(',') + 1);
  CHECK(steps == "step,1,2,3,4,5,6,");
}

}  // namespace
}  // namespace lockstep::testing::tensorboard_test
