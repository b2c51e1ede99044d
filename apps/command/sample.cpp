#include "apps/command/command.hpp"
#include "apps/command/data_options.hpp"
#include "apps/command/quantize_option.hpp"
#include "apps/text/saved_model.hpp"
#include "data/chat/chat_writer.hpp"
#include "lockstep/apps/language_modeling.hpp"
#include "lockstep/models/generate.hpp"
#include "models/formats/token_tables.hpp"
#include "models/generation/text_stream.hpp"

namespace lockstep::command {
namespace {

using Use = Option::Use;

/// What the model continues when there is no prompt.
std::vector<Token> start_of_line(const Tokenizer& tokenizer) {
  try {
    return tokenizer.encode("\n");
  } catch (const InputError&) {
    return {0};  // it learned from a single line
  }
}

std::vector<Token> text_prompt(const Tokenizer& tokenizer, const std::string& text,
                               bool has_special_tokens) {
  std::vector<Token> tokens = tokenizer.encode_parts({{text, has_special_tokens}});
  const std::optional<Token> start = tokenizer.start_token();
  if (start && (tokens.empty() || tokens[0] != start)) tokens.insert(tokens.begin(), *start);
  return tokens.empty() ? start_of_line(tokenizer) : tokens;
}

std::vector<Token> chat_prompt(const Tokenizer& tokenizer, const std::string& text,
                               const CorpusOptions& options) {
  if (text.empty()) throw InputError("--chat needs --prompt, the message to answer.");
  return make_chat_writer(tokenizer, options)->prompt(question(text));
}

int handle_sample(const Arguments& arguments) {
  const auto [model, tokenizer, context] =
      load_text_model(arguments.text("MODEL"), arguments.text("--step"));
  quantize_as_asked(arguments, *model);
  const std::string text = arguments.text("--prompt");
  const CorpusOptions reading = corpus_options(arguments);
  const bool is_chat = arguments.has("--chat");
  const std::vector<Token> prompt = is_chat ? chat_prompt(*tokenizer, text, reading)
                                            : text_prompt(*tokenizer, text, reading.special_tokens);
  std::vector<Token> end_tokens = stop_tokens_of(*model);
  for (const Token token : apps::end_tokens_of(*tokenizer, reading)) end_tokens.push_back(token);
  if (!is_chat) print_result(text);
  generation::TextStream stream(*tokenizer, {}, !is_chat && !text.empty());
  generate(*model, prompt,
           {.max_new_tokens = arguments.integer("--tokens"),
            .temperature = arguments.number("--temperature"),
            .top_k = arguments.integer("--top-k"),
            .seed = static_cast<uint64_t>(arguments.integer("--seed")),
            .vocab_size = tokenizer->vocab_size(),
            .end_token = tokenizer->end_token(),
            .on_token =
                [&](Token token) {
                  stream.add(token);
                  print_result(std::string(stream.take()));
                },
            .more_end_tokens = end_tokens});
  stream.close();
  print_result(std::string(stream.take()) + "\n");
  return 0;
}

const RegisterCommand sample_command({
    "sample",
    "Generate text from a model",
    with_data_options(
        {{"MODEL", Use::required, "A run folder, a Hugging Face folder or a Hugging Face name"},
         {"--prompt", Use::optional, "The text to continue (default: the start of a line)"},
         {"--chat", Use::flag, "Answer the prompt as a user's message"},
         {"--tokens", Use::optional, "The most tokens to generate", ValueType::integer(0), "200"},
         {"--temperature", Use::optional, "Divides the logits; 0 is greedy", ValueType::number(0),
          "1"},
         {"--top-k", Use::optional, "Draw among this many of the likeliest tokens; 0 for all",
          ValueType::integer(0), "0"},
         quantize_option(),
         {"--seed", Use::optional, "The same seed gives the same text", ValueType::integer(0),
          "0"}}),
    handle_sample,
});

}  // namespace
}  // namespace lockstep::command
