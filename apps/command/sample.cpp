#include "apps/command/command.hpp"
#include "lockstep/apps/language_modeling.hpp"
#include "lockstep/nn/generate.hpp"

namespace lockstep::command {
namespace {

using Use = Option::Use;

/// Prints tokens as they come, but holds back those that end in the middle of a character.
class TokenPrinter {
 public:
  explicit TokenPrinter(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  void add(Token token) {
    pending_.push_back(token);
    if (!tokenizer_.decode(pending_).ends_with("\uFFFD")) flush();
  }

  void flush() {
    print_result(tokenizer_.decode(pending_));
    pending_.clear();
  }

 private:
  const Tokenizer& tokenizer_;
  std::vector<Token> pending_;
};

/// What the model continues when there is no prompt.
std::vector<Token> start_of_line(const Tokenizer& tokenizer) {
  try {
    return tokenizer.encode("\n");
  } catch (const InputError&) {
    return {0};  // it learned from a single line
  }
}

int run(const Arguments& arguments) {
  const auto [model, tokenizer] = load_text_model(arguments.text("MODEL"));
  const std::string prompt = arguments.text("--prompt");
  const std::vector<Token> start =
      prompt.empty() ? start_of_line(*tokenizer) : tokenizer->encode(prompt);
  print_result(prompt);
  TokenPrinter printer(*tokenizer);
  generate(*model, start,
           {.max_new_tokens = arguments.integer("--tokens"),
            .temperature = arguments.number("--temperature"),
            .top_k = arguments.integer("--top-k"),
            .seed = static_cast<uint64_t>(arguments.integer("--seed")),
            .vocab_size = tokenizer->vocab_size(),
            .end_token = tokenizer->end_token(),
            .on_token = [&](Token token) { printer.add(token); }});
  printer.flush();
  print_result("\n");
  return 0;
}

const RegisterCommand registration({
    "sample",
    "Generate text from a trained model",
    {{"MODEL", Use::required, "A run folder"},
     {"--prompt", Use::optional, "The text to continue (default: the start of a line)"},
     {"--tokens", Use::optional, "The most tokens to generate", ValueType::integer(0), "200"},
     {"--temperature", Use::optional, "Divides the logits; 0 is greedy", ValueType::number(0), "1"},
     {"--top-k", Use::optional, "Draw among so many of the likeliest tokens; 0 for all",
      ValueType::integer(0), "0"},
     {"--seed", Use::optional, "The same seed gives the same text", ValueType::integer(0), "0"}},
    run,
});

}  // namespace
}  // namespace lockstep::command
