#include "lockstep/apps/config.hpp"

#include <bit>
#include <cmath>
#include <random>
#include <sstream>

#include "apps/config/numbers.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"

namespace lockstep::testing::config_test {
namespace {

namespace fs = std::filesystem;

// A program's own keys, one of them a layout key inside a section of the recipe.
const RegisterKeys own_keys{
    {"own.deep.noise", KeyKind::recipe, ValueType::number(0), "0.5", ""},
    {"own.workers", KeyKind::layout, ValueType::integer(1), "1", ""},
};

Config read(const std::string& text, const std::vector<std::string>& overrides = {}) {
  const ScratchDir folder;
  return Config(folder.write("c.yaml", text), overrides);
}

TEST_CASE("the ways of writing one config read alike") {
  const std::string plain =
      read("steps: 1000\noptimizer: {lr: 0.0003, betas: [0.5, 0.6]}").to_yaml();
  REQUIRE(plain != Config().to_yaml());
  const char* texts[] = {
      "steps: 1e3\noptimizer:\n  lr: 3e-4\n  betas:\n    - .5\n    - 0.60\n",
      "\xEF\xBB\xBFsteps: 1_000\r\noptimizer:\r\n  lr: 3E-4 # a note\r\n  betas: [0.5, 0.6]\r\n",
      "---\noptimizer.lr: '3.0e-4'\noptimizer.betas: [0.5, 0.6]\nmodel:\n...\n",
      "{\n\t\"optimizer\": {\"lr\": 3e-4, \"betas\": [0.5, 0.6]}\n}",
      ("optimizer: {momentum: &none 0, clip: *none, lr: +3e-4, betas: [0.5, 0.6]}\n"
       "schedule: constant"),
  };
  for (const char* text : texts) CHECK(read(text).to_yaml() == plain);
}

TEST_CASE("later layers win, and each value remembers its origin") {
  const Config config = read("seed: 4\nsteps: 5\n", {"steps=6", "steps=7", "model={layers: 9}"});
  CHECK(config.integer("steps") == 7);
  CHECK(config.integer("model.layers") == 9);
  CHECK_THAT(config.describe("seed"), mentions("c.yaml:1"));
  CHECK(config.describe("steps") == "steps is 7 (command line)");
  CHECK(config.is_set("seed"));
  CHECK_FALSE(config.is_set("zero.stage"));
}

TEST_CASE("a path starts from its file, or on the command line from the working folder") {
  const ScratchDir folder;
  const fs::path file = folder.write("sub/c.yaml", "data: {train: ../a.txt}");
  const Config config(file, {"data.validation=b #1: c.txt"});
  CHECK(config.text("data.train") == fs::canonical(folder.path()) / "a.txt");
  CHECK(config.text("data.validation") == fs::current_path() / "b #1: c.txt");
}

TEST_CASE("the resolved text reads back to the same values") {
  const Config config =
      read("data: {train: [\"a \\\"b\\\", \\\\c\\n.txt\", é]}\nrecompute: [h.*.mlp]",
           {"own.deep.noise=1e-300", "own.workers=3", "seed=9007199254740993"});
  const Config again = read(config.to_yaml());
  CHECK(again.to_yaml() == config.to_yaml());
  CHECK(again.items("data.train") == config.items("data.train"));
  CHECK_THAT(again.items("data.train")[0], mentions("/a \"b\", \\c\n.txt"));
  CHECK(again.number("own.deep.noise") == 1e-300);
  CHECK(again.integer("own.workers") == 3);
  CHECK(again.integer("seed") == 9007199254740993);
}

TEST_CASE("any number is spelled so that it reads back to the same bits") {
  std::mt19937_64 random(1);
  for (int i = 0; i < 2000; ++i) {
    const auto value = std::bit_cast<double>(random());
    if (std::isnormal(value)) REQUIRE(apps::parse_number(apps::spell_number(value)) == value);
  }
  CHECK(apps::spell_number(1e-8) == "1.0e-08");
}

TEST_CASE("the recipe holds neither the layout nor the places of files") {
  const auto recipe = read("data: {train: a.txt}").recipe();
  CHECK(read("data: {train: b.txt}", {"zero.stage=3", "threads=1"}).recipe() == recipe);
  CHECK(read("data: {train: a.txt}", {"batch.micro=1"}).recipe() != recipe);
  CHECK(read("data: {train: a.txt, validation: 0.5}").recipe() != recipe);
}

TEST_CASE("the configs that come with the project are valid") {
  for (const auto& file : fs::directory_iterator(source_dir() / "configs")) {
    CHECK_NOTHROW(Config(file.path()));
  }
}

TEST_CASE("the reference lists exactly the real keys") {
  std::string expected;
  for (const KeyKind kind : {KeyKind::recipe, KeyKind::layout}) {
    expected += kind == KeyKind::recipe ? "## Recipe keys\n" : "## Layout keys\n";
    for (const Key& key : config_keys()) {
      if (key.kind != kind || key.name.starts_with("own.")) continue;
      const std::string preset = key.default_value.empty() ? "" : "`" + key.default_value + "`";
      expected += "| `" + key.name + "` | " + preset + " | " + key.type.description + " | " +
                  key.help + " |\n";
    }
  }
  std::string listed;
  std::istringstream manual(read_whole_file(source_dir() / "docs/config.md"));
  for (std::string line; std::getline(manual, line);) {
    const bool is_heading = line == "## Recipe keys" || line == "## Layout keys";
    if (is_heading || line.starts_with("| `")) listed += line + "\n";
  }
  if (listed == expected) return;
  std::fputs(expected.c_str(), stdout);
  FAIL("docs/config.md is out of date. The right rows are printed above.");
}

}  // namespace
}  // namespace lockstep::testing::config_test
