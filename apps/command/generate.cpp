#include <fmt/ranges.h>
#include <unistd.h>

#include <chrono>
#include <iostream>

#include "apps/command/data_options.hpp"
#include "apps/command/quantize_option.hpp"
#include "apps/settings/settings.hpp"
#include "apps/text/saved_model.hpp"
#include "data/jinja/printing.hpp"
#include "data/rows/prompts.hpp"
#include "lockstep/apps/language_modeling.hpp"
#include "lockstep/models/chat_session.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "models/generation/batch_sampler.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"

namespace lockstep::command {
namespace {

using Use = Option::Use;

std::vector<Option> with_sampling_options(std::vector<Option> options) {
  const ValueType number = ValueType::number(0);
  options.insert(options.begin(),
                 {"MODEL", Use::required, "A run folder, or a Hugging Face folder or name"});
  options.insert(
      options.end(),
      {{"--system", Use::optional, "The system prompt"},
       {"--temperature", Use::optional,
        "Divides the logits; 0 is greedy (default, here and below: by generation_config.json)",
        number},
       {"--top-k", Use::optional, "Draw among this many of the likeliest tokens; 0 for all",
        ValueType::integer(0)},
       {"--top-p", Use::optional, "Draw among the likeliest tokens that add up to this; 1 for all",
        number},
       {"--min-p", Use::optional,
        "Leave out tokens below this share of the likeliest's probability", number},
       {"--repetition-penalty", Use::optional, "Above 1, tokens that have occurred get less likely",
        number},
       {"--stop", Use::repeated, "Texts that end a completion"},
       {"--seed", Use::optional, "The same seed gives the same text", ValueType::integer(0), "0"},
       {"--precision", Use::optional, "Of the weights", ValueType::one_of({"fp32", "bf16", "fp16"}),
        "fp32"},
       {"--threads", Use::optional, "On the CPU (default: one for each core)",
        ValueType::integer(1, 1024)},
       quantize_option(),
       {"--device", Use::optional, "auto takes a GPU if one is usable",
        ValueType::one_of({"auto", "cpu", "cuda"}), "auto"}});
  return with_data_options(std::move(options));
}

/// Its weights are not read yet.
TextModel open_model(const Arguments& arguments) {
  if (arguments.has("--threads")) set_num_threads(static_cast<int>(arguments.integer("--threads")));
  Config config;
  config.set("device", arguments.text("--device"));
  set_default_device(apps::read_layout(config).device);
  return load_text_model(arguments.text("MODEL"), arguments.text("--step"));
}

/// As training would hold them. They outlive the engine.
void read_weights(LanguageModel& model, const Arguments& arguments) {
  const std::string precision = arguments.text("--precision");
  model.requires_grad_(false);
  quantize_as_asked(arguments, model);
  const Engine engine(model, SGD(SGDOptions{}),
                      {.precision = precision == "bf16"   ? DType::bfloat16
                                    : precision == "fp16" ? DType::float16
                                                          : DType::float32},
                      {.device = default_device()});
}

SamplingOptions sampling_options(const Arguments& arguments, const TextModel& loaded,
                                 const CorpusOptions& format) {
  SamplingOptions options = sampling_options_of(*loaded.model);
  const bool asks_to_draw =
      arguments.has("--top-k") || arguments.has("--top-p") || arguments.has("--min-p");
  if (asks_to_draw && options.temperature == 0) options.temperature = 1;
  for (const auto& [name, value] : {std::pair{"--temperature", &options.temperature},
                                    {"--top-p", &options.top_p},
                                    {"--min-p", &options.min_p},
                                    {"--repetition-penalty", &options.repetition_penalty}}) {
    if (arguments.has(name)) *value = arguments.number(name);
  }
  if (arguments.has("--top-k")) options.top_k = arguments.integer("--top-k");
  if (arguments.has("--tokens")) options.max_new_tokens = arguments.integer("--tokens");
  if (arguments.has("--stop")) options.stop_strings = arguments.values.at("--stop");
  for (const Token token : apps::end_tokens_of(*loaded.tokenizer, format))
    options.end_tokens.push_back(token);
  options.tokenizer = loaded.tokenizer.get();
  options.seed = arguments.integer("--seed");
  generation::check_options(options);
  return options;
}

std::string completion_line(const Completion& completion, int64_t index,
                            const SamplingOptions& options) {
  constexpr const char* kFinishes[] = {"end_token", "stop_string", "length"};
  const size_t tokens =
      completion.tokens.size() - (completion.finish == Completion::Finish::end_token ? 1 : 0);
  std::string line = fmt::format(R"({{"completion": {}, "tokens": {}, "finish": "{}")",
                                 as_json(jinja::text_value(completion.text)).bytes(), tokens,
                                 kFinishes[static_cast<int>(completion.finish)]);
  if (options.group > 1) line += fmt::format(R"(, "row": {})", index / options.group);
  if (options.log_probabilities) {
    line += fmt::format(R"(, "ids": [{}], "log_probabilities": [{}])",
                        fmt::join(completion.tokens, ", "),
                        fmt::join(completion.log_probabilities, ", "));
  }
  return line + "}\n";
}

int handle_generate(const Arguments& arguments) {
  const TextModel loaded = open_model(arguments);
  const CorpusOptions format = corpus_options(arguments);
  SamplingOptions options = sampling_options(arguments, loaded, format);
  options.group = arguments.integer("--group");
  options.batch_size = arguments.integer("--batch");
  options.log_probabilities = arguments.has("--log-probabilities");
  if (arguments.has("--ignore-end")) options.end_tokens.clear();
  if (options.group > 1 && options.temperature == 0)
    print_message(
        "warning: at temperature 0 a group's completions are equal. Give --temperature.\n");

  PromptEncoder encoder(*loaded.tokenizer, format);
  encoder.asks_texts = arguments.has("--chat");
  encoder.system = arguments.text("--system");
  std::vector<std::vector<Token>> prompts;
  generation::SamplerExtras extras;
  for (Prompt& prompt : encoder.read(arguments.text("--prompts"), loaded.model->context())) {
    prompts.push_back(std::move(prompt.tokens));
    extras.is_answer.push_back(prompt.is_chat);
  }
  for (const std::string& remark : encoder.remarks) print_message("{}\n", remark);
  read_weights(*loaded.model, arguments);

  std::map<int64_t, std::string> waiting;  // for the rows before them
  int64_t printed = 0;
  size_t tokens = 0;
  options.on_completion = [&](int64_t index, const Completion& completion) {
    tokens += completion.tokens.size();
    waiting[index] = completion_line(completion, index, options);
    for (; waiting.contains(printed); ++printed) print_result(waiting.extract(printed).mapped());
  };
  const auto start = std::chrono::steady_clock::now();
  generation::sample_batch(*loaded.model, prompts, options, extras);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  print_message("{} tokens in {:.3f} s, {:.1f} tokens/s\n", tokens, time.count(),
                static_cast<double>(tokens) / time.count());
  return 0;
}

void answer_in_chat(ChatSession& chat, const std::string& message) {
  const Completion answer = chat.reply(message);
  print_result("\n");
  if (answer.finish == Completion::Finish::length) {
    print_message(
        "note: the answer was cut off after {} tokens, by --tokens or the model's context.\n",
        answer.tokens.size());
  }
}

int handle_chat(const Arguments& arguments) {
  const TextModel loaded = open_model(arguments);
  const CorpusOptions format = corpus_options(arguments);
  SamplingOptions options = sampling_options(arguments, loaded, format);
  options.on_text = [](int64_t, std::string_view text) { print_result(std::string(text)); };
  ChatSession chat(*loaded.model, *loaded.tokenizer, options, arguments.text("--system"), format);
  read_weights(*loaded.model, arguments);

  const bool is_typed = isatty(STDIN_FILENO) == 1;
  if (is_typed) print_message("End a line with \\ to go on. /clear starts anew, and /exit ends.\n");
  std::string message;
  for (bool has_more = true; has_more;) {
    if (is_typed) print_message("{}", message.empty() ? "\n> " : "  ");
    std::string line;
    has_more = static_cast<bool>(std::getline(std::cin, line));
    if (line.starts_with("\uFEFF")) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
    message += line;
    if (line.ends_with('\\')) {
      message.back() = '\n';
      continue;
    }
    if (message == "/exit") break;
    if (message == "/clear") {
      chat.clear();
    } else if (message.find_first_not_of(" \t\n") != std::string::npos) {
      try {
        answer_in_chat(chat, message);
      } catch (const InputError& error) {
        if (!is_typed) throw;
        print_message("error: {}\n", error.what());  // the conversation is not lost
      }
    }
    message.clear();
  }
  return 0;
}

const RegisterCommand generate_command({
    "generate",
    "Complete each prompt of a file, and print lines of JSON",
    with_sampling_options(
        {{"--prompts", Use::required,
          "Rows with a prompt or messages, or text with a prompt a line"},
         {"--chat", Use::flag, "Answer each text as a user's message"},
         {"--tokens", Use::optional,
          "The most tokens in a completion (default: the model's, or 100)", ValueType::integer(0)},
         {"--group", Use::optional, "Completions for each prompt", ValueType::integer(1), "1"},
         {"--batch", Use::optional, "The most completions under way at once", ValueType::integer(1),
          "32"},
         {"--log-probabilities", Use::flag, "Also print each token and its log-probability"},
         {"--ignore-end", Use::flag, "Go on past end tokens"}}),
    handle_generate,
});

const RegisterCommand chat_command({
    "chat",
    "Talk with a model in the terminal",
    with_sampling_options({{"--tokens", Use::optional, "The most tokens in an answer",
                            ValueType::integer(1), "1024"}}),
    handle_chat,
});

}  // namespace
}  // namespace lockstep::command
