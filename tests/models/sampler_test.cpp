#include "lockstep/models/sampler.hpp"

#include <cmath>

#include "lockstep/autograd/grad.hpp"
#include "lockstep/dist/job.hpp"
#include "lockstep/models/chat_session.hpp"
#include "lockstep/models/generate.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/models/llama.hpp"
#include "lockstep/models/pretrained.hpp"
#include "lockstep/nn/fine_tuning.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/runtime/random.hpp"
#include "lockstep/zero/engine.hpp"
#include "models/config_file.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"
#include "tests/support/family_fixtures.hpp"

namespace lockstep::sampler_test {
namespace {

using namespace testing;
using Tokens = std::vector<Token>;
using Finish = Completion::Finish;

std::vector<Tokens> prompts_of_lengths(std::initializer_list<int> lengths) {
  std::vector<Tokens> prompts;
  for (const int length : lengths) {
    Tokens& prompt = prompts.emplace_back();
    for (int i = 0; i < length; ++i) prompt.push_back((i * i + 7 * length) % 31);
  }
  return prompts;
}

bool equal_results(const std::vector<Completion>& a, const std::vector<Completion>& b) {
  return std::ranges::equal(a, b, [](const Completion& x, const Completion& y) {
    return x.tokens == y.tokens && x.log_probabilities == y.log_probabilities;
  });
}

/// With a context that holds several of attention's tiles and of the delta rule's chunks.
std::shared_ptr<LanguageModel> with_long_context(const std::string& family,
                                                 const ScratchDir& folder) {
  ConfigFile config = ConfigFile::read(family_fixture(family) + "/config.json");
  if (config.has("text_config")) {
    ConfigFile text = config.section("text_config");
    text.set("max_position_embeddings", int64_t{200});
    config.set_section("text_config", text);
  } else {
    config.set("max_position_embeddings", int64_t{200});
  }
  folder.write("config.json", config.dump());
  std::filesystem::copy(
      family_fixture(family), folder.path(),
      std::filesystem::copy_options::skip_existing | std::filesystem::copy_options::recursive);
  return load_pretrained(folder.path());
}

/// Compares every `stride`-th token with the loss that training gives it in the whole text.
void check_against_training(LanguageModel& model, const Tokens& prompt,
                            const Completion& completion, size_t stride) {
  std::vector<int64_t> text(prompt.begin(), prompt.end());
  text.insert(text.end(), completion.tokens.begin(), completion.tokens.end() - 1);
  const Shape shape{1, std::ssize(text)};
  for (size_t i = 0; i < completion.tokens.size(); i += stride) {
    std::vector<int64_t> targets(text.size(), -100);
    targets[prompt.size() - 1 + i] = completion.tokens[i];
    const Tensor loss = model(index_tensor(text, shape), index_tensor(targets, shape));
    REQUIRE(completion.log_probabilities[i] == -loss.item());
  }
}

TEST_CASE("each family gives a prompt the same bits alone, in any batch, and in training") {
  const std::string family = GENERATE(from_range(family_fixtures()));
  const DType precision = GENERATE(DType::float32, DType::bfloat16);
  INFO(family << ' ' << precision);
  const ScratchDir folder;
  const auto model = with_long_context(family, folder);
  set_balancing_weight(*model, 0);
  const Engine engine(*model, SGD(SGDOptions{}), {.precision = precision});
  // The rotations of phi3 change after 8 tokens, and training turns a whole text alike.
  const std::vector<Tokens> prompts = prompts_of_lengths({60, 1, 125, 8, 9});
  SamplingOptions options{
      .max_new_tokens = 9, .end_tokens = {4}, .group = 2, .log_probabilities = true};
  const std::vector<Completion> all = generate_batch(*model, prompts, options);
  options.batch_size = 3;
  CHECK(equal_results(generate_batch(*model, prompts, options), all));
  options.group = 1;
  for (size_t i = 0; i < prompts.size(); ++i) {
    CHECK(equal_results(generate_batch(*model, {prompts[i]}, options), {all[2 * i]}));
    if (family != "phi3" || prompts[i].size() > 8)
      check_against_training(*model, prompts[i], all[2 * i + 1], 4);
  }
}

TEST_CASE("decoding has the bits of training at widths that fill vectors, and with adapters") {
  const DType precision = GENERATE(DType::float32, DType::bfloat16, DType::float16);
  const auto check = [&](LanguageModel& model) {
    const Engine engine(model, SGD(SGDOptions{}), {.precision = precision});
    const std::vector<Tokens> prompts = prompts_of_lengths({62, 3, 40});
    const auto results = generate_batch(
        model, prompts, {.max_new_tokens = 5, .group = 2, .log_probabilities = true});
    check_against_training(model, prompts[0], results[1], 4);
  };
  for_each_vector_target([&] {
    GPT2 gpt2({.layers = 1, .heads = 1, .width = 40, .context = 80, .vocab = 50});
    check(gpt2);
    Llama llama({.layers = 1,
                 .heads = 2,
                 .kv_heads = 1,
                 .width = 32,
                 .head_width = 80,
                 .context = 80,
                 .vocab = 70});
    apply_lora(llama, {.rank = 4});
    for (const Tensor& parameter : llama.parameters()) initialize(parameter, Init::normal(0, 0.3));
    check(llama);
  });
}

TEST_CASE("a window's old keys are dropped without changing a bit") {
  const ScratchDir folder;
  const auto model = with_long_context("mistral", folder);
  const Completion completion =
      generate_batch(*model, {{1, 2}}, {.max_new_tokens = 500, .log_probabilities = true})[0];
  CHECK(completion.tokens.size() == 199);  // the context is full
  CHECK(completion.finish == Finish::length);
  check_against_training(*model, {1, 2}, completion, 18);
}

TEST_CASE("ranks with prompts of their own sample from a sharded model what one rank does") {
  const std::vector<Tokens> prompts = prompts_of_lengths({2, 9, 5});
  const auto sample = [&](int stage, int first, int count) {
    const auto model = load_pretrained(family_fixture("qwen3_moe"));
    const Engine engine(*model, SGD(SGDOptions{}), {}, {.stage = stage});
    return generate_batch(*model, {prompts.begin() + first, prompts.begin() + first + count},
                          {.end_tokens = {4, 9},
                           .group = 2,
                           .seed = 5,
                           .first_prompt = first,
                           .log_probabilities = true});
  };
  std::vector<Completion> joined(6);
  run_ranks_as_threads({.ranks = 3}, [&] {
    std::ranges::copy(sample(3, rank(), 1), joined.begin() + int64_t{2} * rank());
  });
  CHECK(equal_results(joined, sample(0, 0, 3)));
}

TEST_CASE("the seed, the step, the prompt and the member each give other draws") {
  GPT2 model({.layers = 1, .heads = 1, .width = 8, .context = 16, .vocab = 50});
  const auto first = [&](const SamplingOptions& options) {
    return generate_batch(model, {{1}}, options)[0].tokens;
  };
  manual_seed(3);
  const Tokens usual = first({});
  const Tokens single = generate(model, {1});
  manual_seed(4);
  CHECK(first({}) != usual);
  CHECK(generate(model, {1}) != single);
  CHECK(first({.seed = 3}) == usual);
  CHECK(generate(model, {1}, {.seed = 3}) == single);
  CHECK(first({.seed = 3, .step = 1}) != usual);
  CHECK(first({.first_prompt = 1}) != first({.first_prompt = 2}));
  const auto repeated = generate_batch(model, {{1}, {1}}, {.group = 2});
  CHECK(repeated[0].tokens != repeated[1].tokens);
  CHECK(repeated[0].tokens != repeated[2].tokens);
}

/// A user's model, whose logits are a function of the position alone.
class Scripted : public LanguageModel {
 public:
  explicit Scripted(std::vector<std::vector<float>> rows) : rows_(std::move(rows)) {}
  int64_t context() const override { return std::ssize(rows_); }

 protected:
  Tensor features(const Tensor& tokens, const Positions& /*positions*/) override {
    std::vector<float> all;
    for (int64_t i = 0; i < tokens.numel(); ++i)
      all.insert(all.end(), rows_[i].begin(), rows_[i].end());
    return tensor(all, {1, tokens.numel(), vocab()});
  }
  Tensor head_weight() const override {
    const int64_t size = std::ssize(rows_[0]);
    std::vector<float> identity(size * size);
    for (int64_t i = 0; i < size; ++i) identity[i * size + i] = 1;
    return tensor(identity, {size, size});
  }

 private:
  std::vector<std::vector<float>> rows_;
};

TEST_CASE("top-p, min-p and the penalty shape the distribution as in transformers") {
  Scripted model({{std::log(2.0F), std::log(8.0F), std::log(0.25F), std::log(4.0F)}});
  const std::pair<SamplingOptions, std::vector<double>> cases[] = {
      {{.top_p = 0.8}, {0, 8, 0, 4}},
      {{.top_p = 0.85}, {2, 8, 0, 4}},
      {{.top_p = 0}, {0, 1, 0, 0}},
      {{.top_k = 3, .top_p = 0.85}, {0, 8, 0, 4}},
      {{.min_p = 0.2}, {2, 8, 0, 4}},
      {{.temperature = 0.5, .min_p = 0.2}, {0, 64, 0, 16}},
      {{.temperature = 1e-300}, {0, 1, 0, 0}},
      {{.repetition_penalty = 3}, {2, 2, 0.25, 4}}};
  for (auto [options, weights] : cases) {
    options.group = 2000;
    std::vector<double> shares(4);
    for (const Completion& each : generate_batch(model, {{1}}, options))
      shares[each.tokens.at(0)] += 1.0 / 2000;
    const double total = weights[0] + weights[1] + weights[2] + weights[3];
    for (int token = 0; token < 4; ++token)
      CHECK(shares[token] == Approx(weights[token] / total).margin(weights[token] > 0 ? 0.035 : 0));
  }
  const Completion cooled =
      generate_batch(model, {{1}}, {.temperature = 0.5, .top_k = 1, .log_probabilities = true})[0];
  CHECK(cooled.log_probabilities[0] == Approx(std::log(64 / 84.0625)));
}

TEST_CASE("text comes in whole characters, and ends before a stop string") {
  std::vector<std::vector<float>> rows;
  for (const unsigned char byte : std::string("a€ab€abc!")) rows.emplace_back(257).at(byte) = 1;
  Scripted model(rows);
  const auto tokenizer = byte_tokenizer();
  std::vector<std::string> pieces;
  SamplingOptions options{
      .temperature = 0,
      .stop_strings = {"abc", "c"},
      .tokenizer = tokenizer.get(),
      .on_text = [&](int64_t, std::string_view text) { pieces.emplace_back(text); }};
  const Completion stopped = generate_batch(model, {{0}}, options)[0];
  CHECK(stopped.text == "a€ab€");
  CHECK(stopped.finish == Finish::stop_string);
  CHECK(pieces == std::vector<std::string>{"a€", "ab€"});
  options.end_tokens = {'b'};
  const Completion ended = generate_batch(model, {{0}}, options)[0];
  CHECK(ended.text == "a€a");
  CHECK(ended.tokens.back() == 'b');
  CHECK(ended.finish == Finish::end_token);

  CHECK_THROWS_WITH(generate_batch(model, {{0}, {}}), mentions("prompt 1 is empty"));
  CHECK_THROWS_WITH(generate_batch(model, {Tokens(14)}), mentions("at most 13"));
  CHECK_THROWS_WITH(generate_batch(model, {{257}}), mentions("token 257"));
  CHECK_THROWS_WITH(generate_batch(model, {{0}}, {.top_p = 1.5}), mentions("top_p"));
  CHECK_THROWS_WITH(generate_batch(model, {{0}}, {.stop_strings = {"a"}}), mentions("tokenizer"));
}

TEST_CASE("generation_config.json gives the options") {
  Scripted model({{0, 1}});
  CHECK(sampling_options_of(model).temperature == 0);
  model.source_config = R"({"generation_config": {"temperature": 0.7, "stop_strings": "x"}})";
  CHECK(sampling_options_of(model).temperature == 0);
  CHECK(sampling_options_of(model).stop_strings == std::vector<std::string>{"x"});
  model.source_config = R"({"eos_token_id": 0, "generation_config": {"do_sample": true,
      "temperature": 0.7, "top_p": 0.8, "repetition_penalty": 1.1, "eos_token_id": [1, 5]}})";
  const SamplingOptions options = sampling_options_of(model);
  CHECK(std::tuple(options.temperature, options.top_k, options.top_p, options.repetition_penalty) ==
        std::tuple(0.7, 50, 0.8, 1.1));
  CHECK(options.end_tokens == Tokens{1, 5});
}

TEST_CASE("a chat answers as its whole prompt would, and drops the turns that no longer fit") {
  manual_seed(1);
  Llama model({.layers = 1, .heads = 2, .width = 16, .context = 64, .vocab = 128});
  for (const Tensor& parameter : model.parameters()) initialize(parameter, Init::normal(0, 0.5));
  const auto tokenizer = byte_tokenizer();
  const ScratchDir folder;
  folder.write("chat.jinja",
               "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
               "{% if add_generation_prompt %}a:{% endif %}");
  const CorpusOptions format{.chat_format = folder.path() / "chat.jinja"};
  const SamplingOptions options{.max_new_tokens = 6, .temperature = 0, .log_probabilities = true};
  ChatSession chat(model, *tokenizer, options, "Be kind", format);
  for (const std::string message : {"one", "two", "three", "four"}) {
    const Completion answer = chat.reply(message);
    const std::vector<ChatMessage> asked(chat.messages().begin(), chat.messages().end() - 1);
    CHECK(asked.front().content == "Be kind");
    CHECK(asked.back().content == message);
    SamplingOptions same = options;
    same.max_new_tokens = std::ssize(answer.tokens);
    CHECK(equal_results(generate_batch(model, {chat_prompt(*tokenizer, asked, format)}, same),
                        {answer}));
  }
  const size_t kept = chat.messages().size();
  CHECK(kept < 9);
  CHECK_THROWS_WITH(chat.reply(std::string(70, 'x')), mentions("at most 64"));
  CHECK(chat.messages().size() == kept);
  chat.clear();
  CHECK(chat.messages().size() == 1);
}

}  // namespace
}  // namespace lockstep::sampler_test
