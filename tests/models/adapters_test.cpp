#include <nlohmann/json.hpp>

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/nn/fine_tuning.hpp"
#include "models/formats/stored_weights.hpp"
#include "models/formats/token_tables.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/family_fixtures.hpp"

namespace lockstep::testing::adapters_test {
namespace {

namespace fs = std::filesystem;

Tensor some_tokens() { return index_tensor({5, 2, 7, 9, 2, 11}, {1, 6}); }
double distance(const Tensor& a, const Tensor& b) { return norm(a - b, INFINITY).item<double>(); }

TEST_CASE("PEFT's variants give PEFT's logits") {
  const fs::path fixtures = source_dir() / "tests/fixtures";
  StoredWeights expected(fixtures / "adapters", {"logits.safetensors"});
  REQUIRE(expected.names().size() == 12);
  for (const std::string& name : expected.names()) {
    INFO(name);
    const ScratchDir folder;
    fs::copy(fixtures / "adapters" / name, folder.path());
    auto config = nlohmann::json::parse(read_whole_file(folder.path() / "adapter_config.json"));
    config["base_model_name_or_path"] =
        fixtures / config["base_model_name_or_path"].get<std::string>();
    folder.write("adapter_config.json", config.dump());
    const Tensor logits = (*load_pretrained(folder.path()))(some_tokens());
    CHECK(distance(logits, make_parameter(logits.shape(), expected.take(name, logits.shape()))) <
          1e-4);
  }
}

TEST_CASE("an adapter keeps what was trained beside it, in tied and untied models") {
  for (const char* base : {"qwen3", "gpt_neox", "mixtral"}) {
    INFO(base);
    const auto model = with_vocabulary(*load_pretrained(family_fixture(base)), 40, 0);
    const TokenTables tables = token_tables_of(*model);
    apply_lora(*model, {.rank = 2, .train = {tables.embedding, tables.head, "input_layernorm"}});
    for (const Tensor& parameter : model->parameters()) {
      if (parameter.requires_grad()) initialize(parameter, Init::normal(0, 0.2));
    }
    const ScratchDir folder;
    save_adapter(*model, folder.path(), family_fixture(base));
    CHECK(distance((*load_pretrained(folder.path()))(some_tokens()), (*model)(some_tokens())) <
          1e-4);
  }
}

TEST_CASE("new tokens leave the others' logits alone, and start at their mean") {
  for (const char* base : {"pretrained/gpt2", "pretrained/qwen2"}) {
    const auto model = load_pretrained(source_dir() / "tests/fixtures" / base);
    const int64_t vocab = model->vocab();
    const auto grown = with_vocabulary(*model, vocab + 4, 0);
    const Tensor before = (*model)(some_tokens());
    const Tensor after = (*grown)(some_tokens());
    CHECK(distance(after.narrow(2, 0, vocab), before) < 1e-6);
    CHECK(distance(after.select(2, vocab + 3), before.mean(2)) < 1e-5);
    CHECK(is_untrained(*grown, static_cast<Token>(vocab)));
    CHECK(!is_untrained(*grown, 5));
  }
}

TEST_CASE("a score is the loss, and the share of targets with the largest logit") {
  const auto model = load_pretrained(family_fixture("gemma2"));
  std::vector<int64_t> targets = argmax((*model)(some_tokens()), 2).to_vector<int64_t>();
  targets[0] = -100;
  for (const int wrong : {1, 4}) targets[wrong] = (targets[wrong] + 1) % model->vocab();
  const auto [loss, accuracy] = model->score(some_tokens(), index_tensor(targets, {1, 6}));
  CHECK(accuracy.item<double>() == Approx(0.6));
  CHECK(loss.item<double>() ==
        (*model)(some_tokens(), index_tensor(targets, {1, 6})).item<double>());
}

}  // namespace
}  // namespace lockstep::testing::adapters_test
