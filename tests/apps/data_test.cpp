// Data through the command: train, tokenize and eval.
#include <cmath>
#include <random>

#include "runtime/io/json.hpp"
#include "tests/dist/launching.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"

namespace lockstep::testing::data_test {
namespace {

using Json = nlohmann::json;

/// With a tokenizer in tok/, rows of all three forms, and a config that trains on them.
class DataSpace : public Workspace {
 public:
  DataSpace() {
    std::filesystem::copy(source_dir() / "tests/fixtures/tokenizers/digits", path() / "tok");
    std::string rows;
    for (int i = 0; i < 40; ++i) {
      const std::string question = "add " + std::to_string(i * i * i);
      const std::string answer = std::string(1 + i * i % 23, 'x');
      const Json chat = Json::array({{{"role", "user"}, {"content", question}},
                                     {{"role", "assistant"}, {"content", answer}}});
      const Json forms[] = {{{"text", question + answer}},
                            {{"prompt", question}, {"completion", answer}},
                            {{"messages", chat}}};
      rows += forms[i % 3].dump() + "\n";
    }
    write("rows.jsonl", rows);
    write("rows.yaml",
          "steps: 5\n"
          "model: {layers: 2, heads: 2, width: 16, context: 56, dropout: 0.1}\n"
          "data: {train: rows.jsonl, tokenizer: tok, validation: rows.jsonl}\n"
          "batch: {global: 6, micro: 2}\n"
          "optimizer: {lr: 1e-2, clip: 0.5}\n");
  }

  Json json(const std::string& arguments) const {
    return parse_json(output(arguments + " --json"), "the output");
  }
  Json train(const std::string& folder, const std::string& arguments) const {
    output("train " + arguments + " --out " + folder);
    return parse_json(read(folder + "/summary.json"), "the summary");
  }
};

TEST_CASE("packed rows give one hash under drawn layouts, and after a resume") {
  const DataSpace space;
  const Json expected = space.train("plain", "rows.yaml threads=1");
  std::mt19937 random(8);
  const auto draw = [&](const std::vector<std::string>& from) {
    return from[random() % from.size()];
  };
  for (const std::string ranks : {"1", "2", "3"}) {
    const auto layout = [&] {
      return "rows.yaml zero.stage=" + draw({"0", "2", "3", "3"}) +
             " recompute=" + draw({"none", "blocks"}) + " threads=" + draw({"1", "2"});
    };
    const std::string first = layout() + (tests_processes() ? " --ranks " + ranks : "");
    const std::string second = layout();
    CAPTURE(first, second);
    space.train(ranks, first + " --stop-after 3");
    const Json actual = space.train(ranks, second + " --resume");
    CHECK(actual.at("weights_hash") == expected.at("weights_hash"));
    CHECK(actual.at("validation_loss") == expected.at("validation_loss"));
  }
}

TEST_CASE("a plan allows for the longest row, though it comes late") {
  const DataSpace space;
  std::string rows;
  for (int i = 0; i < 29; ++i)
    rows += R"({"text": "short"})"
            "\n";
  space.write("late.jsonl", rows + R"({"text": ")" + std::string(55, 'x') + "\"}");
  const std::string recipe =
      "rows.yaml data.train=late.jsonl data.validation=0 data.pack=false data.shuffle=false";
  CHECK(space.json("plan " + recipe).at("peak_tensor_bytes") ==
        space.train("run", recipe).at("peak_tensor_bytes"));
}

TEST_CASE("eval repeats a run's validation from the run folder alone, on any ranks") {
  const DataSpace space;
  const double validation = space.train("run", "rows.yaml data.pack=false").at("validation_loss");
  std::filesystem::remove_all(space.path() / "tok");
  const Json result = space.json("eval run --data rows.jsonl");
  CHECK(result.at("loss").get<double>() == Approx(validation).epsilon(1e-6));
  CHECK(result.at("perplexity").get<double>() == Approx(std::exp(validation)));

  for (int i = 0; i < 3; ++i)
    space.write("text.txt", space.read("text.txt") + space.read("text.txt"));
  const Json of_text = space.json("eval run --data text.txt --context 9");
  CHECK(of_text.at("tokens") == space.json("tokenize run text.txt").at("ids").size() - 1);
  space.output("tokenize run text.txt --out text.bin");
  const std::string ranks = tests_processes() ? " --ranks 3" : "";
  CHECK(space.json("eval run --data text.bin --context 9" + ranks) == of_text);
  CHECK_THAT(space.run("eval run --data text.txt --context 57").err, mentions("at most 56"));
}

TEST_CASE("a token file trains like its text") {
  const DataSpace space;
  space.output("tokenize tok text.txt --out text.bin");
  const std::string recipe = "base.yaml data.tokenizer=tok";
  const Json expected = space.train("text", recipe);
  CHECK(space.train("tokens", recipe + " data.train=text.bin").at("weights_hash") ==
        expected.at("weights_hash"));
  space.output("tokenize bytes text.txt --out other.bin");
  CHECK_THAT(space.run("train " + recipe + " data.train=other.bin").err, mentions("of 257 tokens"));
}

TEST_CASE("tokenize shows which tokens are targets") {
  const DataSpace space;
  space.write("one.jsonl", R"({"prompt": "a\n", "completion": "b"})");
  CHECK(space.output("tokenize bytes one.jsonl") ==
        "row 1\n     97        \"a\"\n     10        \"\\n\"\n     98 target \"b\"\n"
        "    256 target (end)\n");
  CHECK(space.json("tokenize bytes one.jsonl").dump() ==
        R"({"rows":[{"ids":[97,10,98,256],"targets":[false,false,true,true]}]})");
  space.write("end.txt", "<|end|>");
  CHECK(space.json("tokenize tok end.txt").at("ids").size() == 1);
  CHECK(space.json("tokenize tok end.txt --special-tokens false").at("ids").size() > 1);
}

TEST_CASE("unusable data ends with status 2") {
  const DataSpace space;
  space.write("silent.jsonl", R"({"messages": [{"role": "user", "content": "a"}]})");
  space.write("bad.jsonl", "{\"text\": \"a\"}\n{\"txet\": \"b\"}\n");
  const std::pair<std::string, std::string> cases[] = {
      {"train rows.yaml data.train=silent.jsonl", "no targets"},
      {"train rows.yaml data.train=bad.jsonl", "bad.jsonl:2"},
      {"train rows.yaml data.train=[rows.jsonl,text.txt]", "cannot be mixed"},
      {"train rows.yaml data.tokenizer=chars", "end token"},
      {"tokenize tok rows.jsonl --out rows.bin", "which tokens are targets"},
      {"tokenize tok text.txt --out text.txt", ".bin"},
      {"tokenize . text.txt", "tokenizer"}};
  for (const auto& [arguments, cause] : cases) {
    const Outcome outcome = space.run(arguments);
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, mentions(cause));
  }
}

}  // namespace
}  // namespace lockstep::testing::data_test
