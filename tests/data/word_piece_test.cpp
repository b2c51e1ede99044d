// The fixture comes from scripts/fixtures/bert.py.
#include "lockstep/models/tokenizer_folder.hpp"
#include "runtime/io/json.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"

namespace lockstep::testing::word_piece_test {
namespace {

using Json = nlohmann::json;

TEST_CASE("WordPiece gives the ids and the text of `transformers`, also once saved") {
  const std::string style = GENERATE("uncased", "cased");
  const auto fixture = source_dir() / "tests/fixtures/bert";
  const ScratchDir folder, saved;
  for (const char* name : {"tokenizer.json", "config.json"})
    folder.write(name, read_whole_file(fixture / name));
  // The settings overrule tokenizer.json, which lowers the case.
  if (style == "cased") folder.write("tokenizer_config.json", R"({"do_lower_case": false})");
  load_tokenizer(folder.path())->save(saved.path());
  const Json expected = Json::parse(read_whole_file(fixture / "expected.json"));
  for (const auto& tokenizer : {load_tokenizer(folder.path()), load_tokenizer(saved.path())}) {
    for (const Json& entry : expected.at(style)) {
      const std::string text = entry.at("text");
      CAPTURE(style, text);
      std::vector<Token> ids = tokenizer->encode_parts({{text, true}});
      ids.insert(ids.begin(), tokenizer->start_token().value());
      ids.push_back(tokenizer->end_token().value());
      CHECK(ids == entry.at("ids").get<std::vector<Token>>());
      CHECK(tokenizer->decode(ids) == entry.at("decoded").get<std::string>());
    }
    CHECK(tokenizer->encode("[SEP]").size() > 1);  // in a user's text it stays text
  }
}

}  // namespace
}  // namespace lockstep::testing::word_piece_test
