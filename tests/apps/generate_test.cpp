#include <nlohmann/json.hpp>
#include <sstream>

#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"
#include "tests/support/process.hpp"

namespace lockstep::testing::generate_test {
namespace {

using Json = nlohmann::json;

const Workspace& trained() {
  static const Workspace space;
  if (!exists(space.path() / "run")) {
    space.expect("train base.yaml steps=1 data.tokenizer=bytes model.context=96 --out run");
    space.write("chat.jinja",
                "{% for m in messages %}{{ m.role }}:{{ m.content }}{{ eos_token }}{% endfor %}"
                "{% if add_generation_prompt %}assistant:{% endif %}");
  }
  return space;
}

std::vector<Json> generated(const std::string& file, const std::string& content,
                            const std::string& options = "") {
  trained().write(file, content);
  std::istringstream lines(
      trained()
          .expect("generate run --tokens 6 --temperature 1 --log-probabilities "
                  "--chat-format chat.jinja --prompts " +
                  file + " " + options)
          .out);
  std::vector<Json> rows;
  for (std::string line; std::getline(lines, line);) rows.push_back(Json::parse(line));
  return rows;
}

TEST_CASE("generate prints a line for each row, whatever the file's kind and the other rows") {
  const auto rows =
      generated("a.jsonl", "\uFEFF{\"prompt\": \"The\"}\r\n\r\n{\"text\": \"A long one\"}\r\n");
  REQUIRE(rows.size() == 2);
  CHECK(rows[0]["tokens"] == 6);
  CHECK(rows[0]["completion"] != rows[1]["completion"]);
  CHECK(generated("a.txt", "A long one\n") == std::vector{rows[1]});
  CHECK(generated("piped", "{\"prompt\": \"The\"}\nA long one") == rows);
  CHECK(generated("a.csv", "id,prompt\n1,The\n2,A long one\n", "--batch 1 --threads 3") == rows);
  CHECK(generated("b.csv", "question\nThe\nA long one\n", "--columns prompt=question") == rows);
  CHECK(generated("a.txt", "The", "--precision bf16")[0]["log_probabilities"] !=
        rows[0]["log_probabilities"]);
  const auto groups = generated("a.txt", "The\nA long one", "--group 2");
  REQUIRE(groups.size() == 4);
  CHECK(groups[2]["row"] == 1);
  CHECK(groups[2]["ids"] == rows[1]["ids"]);
}

TEST_CASE("a system prompt reaches the model from the option, a column or the messages") {
  const auto rows = generated("chats.jsonl", R"({"prompt": "Hi"}
{"prompt": "Hi", "system": "Be kind"}
{"instruction": "Hi", "output": "Hello"}
{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}
{"prompt": "Hi", "system": "Be rude"})",
                              "--system Be-kind --top-k 1");
  const auto scores = [&](int row) { return rows.at(row)["log_probabilities"]; };
  CHECK(scores(0) == scores(2));
  CHECK(scores(0) == scores(3));
  CHECK(scores(0) != scores(1));
  CHECK(scores(1) != scores(4));
}

TEST_CASE("chat answers each line as generate would, and forgets on request") {
  const std::string answer = generated("a.txt", "Hi", "--system Be-kind")[0]["completion"];
  trained().write("typed", "Hi\r\n\n/clear\n/exit\nnever read\n");
  const std::string script =
      "\"$0\" chat run --tokens 6 --temperature 1 --chat-format chat.jinja --system Be-kind <typed";
  Process chat({"env", "-C", trained().path(), "sh", "-c", script, binary_dir() / "bin/lockstep"});
  CHECK(chat.wait() == 0);
  CHECK(chat.out() == answer + "\n");
}

TEST_CASE("a bad row or option is named before anything is generated") {
  const auto error = [](const std::string& content, const std::string& options = "") {
    trained().write("bad.jsonl", content);
    const Outcome outcome = trained().expect("generate run --prompts bad.jsonl " + options, 2);
    CHECK(outcome.out.empty());
    return outcome.err;
  };
  const std::string good = "{\"prompt\": \"a\"}\n";
  CHECK_THAT(error(good + R"({"question": "a"})"),
             mentions("bad.jsonl:2") && mentions("--columns"));
  CHECK_THAT(error(good + R"({"prompt": ""})"), mentions("bad.jsonl:2") && mentions("empty"));
  CHECK_THAT(error(good + R"({"prompt": 5})"), mentions("must be a string"));
  CHECK_THAT(error(Json{{"prompt", std::string(97, 'a')}}.dump()), mentions("at most 96"));
  CHECK_THAT(error("\n"), mentions("bad.jsonl"));
  CHECK_THAT(error(good, "--top-p 2"), mentions("top_p"));
  CHECK_THAT(error(good, "--temperature 1e-45 --log-probabilities"),
             mentions("temperature 1e-45") && !mentions("diverged"));
}

}  // namespace
}  // namespace lockstep::testing::generate_test
