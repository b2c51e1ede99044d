// The newer families and chat templates, through the command.
#include "runtime/io/json.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"

namespace lockstep::testing::families_test {
namespace {

using Json = nlohmann::json;

struct Runs : Workspace {
  Json first_metrics(const std::string& folder) const {
    const std::string log = read(folder + "/metrics.jsonl");
    return parse_json(log.substr(0, log.find('\n')), folder);
  }
  /// Takes out the lines that hold `text`.
  void remove_lines(const std::string& file, const std::string& text) const {
    std::string content = read(file);
    REQUIRE(content.find(text) != std::string::npos);
    for (size_t at = 0; (at = content.find(text)) != std::string::npos;) {
      const size_t start = content.rfind('\n', at);
      content.erase(start, content.find('\n', at) - start);
    }
    write(file, content);
  }
};

/// Has chat.yaml, whose tokenizer has `source` as its template.
struct ChatRuns : Runs {
  void prepare(const std::string& source) const {
    std::filesystem::copy(source_dir() / "tests/fixtures/tokenizers/digits", path() / "words");
    write("words/chat_template.jinja", source);
    write("words/config.json", R"({"model_type": "gpt2"})");  // whose class does not split digits
    write(
        "rows.jsonl",
        R"({"messages": [{"role": "user", "content": "a  12"}, {"role": "assistant", "content": "b  123"}]})");
    write("chat.yaml",
          "steps: 4\nmodel: {layers: 1, width: 8, heads: 1}\ndata: {train: rows.jsonl, tokenizer: "
          "words}\nbatch: {global: 1}\n");
  }
};

TEST_CASE_METHOD(Runs, "a mixture and Qwen3.5 are planned exactly, resumed, sampled and exported") {
  const std::string type = GENERATE("mixtral", "qwen3_5_text");
  const std::string config = "base.yaml model.layers=4 data.validation=0 model.type=" + type;
  const std::string hash = hash_after(config + " --out whole");
  output("train " + config + " --out broken --stop-after 3");
  CHECK(hash_after(config + " zero.stage=3 recompute=blocks --ranks 2 --out broken --resume") ==
        hash);
  const Json summary = parse_json(read("whole/summary.json"), "summary");
  CHECK(parse_json(output("plan " + config + " --json"), "plan").at("peak_tensor_bytes") ==
        summary.at("peak_tensor_bytes"));
  output("export whole model");
  CHECK(output("sample model --tokens 20") == output("sample whole --tokens 20"));
}

TEST_CASE_METHOD(Runs, "a mixture logs its balance, which joins the loss by its weight") {
  output("train base.yaml model.type=olmoe model.balancing_loss=0 --out none");
  output("train base.yaml model.type=olmoe model.balancing_loss=0.5 --out half");
  const Json half = first_metrics("half");
  CHECK(half.at("loss").get<double>() - first_metrics("none").at("loss").get<double>() ==
        Approx(0.5 * half.at("balancing_loss").get<double>()));
  CHECK(half.at("expert_load") > 1);
  CHECK_THAT(run("train base.yaml model.balancing_loss=0.5").err,
             mentions("model.balancing_loss") && mentions("no experts"));
}

TEST_CASE_METHOD(ChatRuns, "a run stores its template's day, and keeps it when it is resumed") {
  prepare(
      "{{ strftime_now('%Y') }}{{ mood }}{% for m in messages %}{{ m.content + eos_token }}{% "
      "endfor %}");
  output("train chat.yaml --out today");
  CHECK_THAT(read("today/config.yaml"), mentions("chat_date: 2"));
  const std::string dated = "chat.yaml data.chat_date=1987-01-01 data.chat_arguments=mood=calm";
  output("train " + dated + " --out run --stop-after 2");
  CHECK(hash_after("chat.yaml data.chat_arguments=mood=calm --out run --resume") ==
        hash_after(dated + " --out whole"));
  CHECK(output("tokenize run rows.jsonl") ==
        output("tokenize words rows.jsonl --chat-date 1987-01-01 --chat-arguments mood=calm"));
  CHECK(output("tokenize run rows.jsonl") !=
        output("tokenize words rows.jsonl --chat-date 1987-01-01"));
}

TEST_CASE_METHOD(ChatRuns, "a run from before data.version keeps its tokens") {
  // Version 1 takes this for plain ChatML, and so overlooks the space.
  prepare(
      "{% for m in messages %}<|im_start|>{{ m.role }}\n {{ m.content }}<|im_end|>\n{% endfor %}");
  const std::string hash = hash_after("chat.yaml data.version=1 --out whole");
  CHECK(hash != hash_after("chat.yaml --out newer"));
  output("train chat.yaml data.version=1 --out old --stop-after 2");
  remove_lines("old/config.yaml", " version: 1");
  Json record = parse_json(read("old/run.json"), "run.json");
  CHECK(record.at("recipe").erase("data.version") == 1);
  write("old/run.json", record.dump());
  CHECK(output("tokenize old rows.jsonl") == output("tokenize whole rows.jsonl"));
  CHECK(output("tokenize old text.txt") == output("tokenize whole text.txt"));
  CHECK(hash_after("chat.yaml --out old --resume") == hash);
}

}  // namespace
}  // namespace lockstep::testing::families_test
