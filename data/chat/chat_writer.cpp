#include "data/chat/chat_writer.hpp"

#include <fmt/chrono.h>

#include <algorithm>

#include "data/chat/plain_messages.hpp"
#include "data/chat/span_tokens.hpp"
#include "data/jinja/template.hpp"
#include "data/text/utf8.hpp"
#include "data/tokenizers/bpe.hpp"
#include "lockstep/data/text.hpp"

namespace lockstep {
namespace {

constexpr const char* kTemplateRemedy =
    "Set data.chat_format (or --chat-format) to a mended copy, NAME.jinja, or to a named format "
    "such as chatml.";

std::optional<std::chrono::year_month_day> parse_date(const std::string& text) {
  std::tm parts{};
  const char* end = strptime(text.c_str(), "%Y-%m-%d", &parts);
  const std::chrono::year_month_day date =
      std::chrono::year(parts.tm_year + 1900) / (parts.tm_mon + 1) / parts.tm_mday;
  return end != nullptr && *end == '\0' && date.ok() ? std::optional(date) : std::nullopt;
}

bool is_template_file(std::string name) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter & 0x7F));
  return name.ends_with(".jinja") || name.ends_with(".jinja2") || name.ends_with(".j2");
}

struct TemplateSources {
  std::string name;
  std::string plain;
  std::string with_tools;  // if it differs
};

/// Nothing for a named format.
std::optional<TemplateSources> template_sources(const Tokenizer& tokenizer,
                                                const CorpusOptions& options) {
  const std::string& format = options.chat_format;
  if (is_template_file(format))
    return TemplateSources{format, read_text(format, jinja::kMaxSourceBytes)};
  if (format != "auto" || options.version < 2 || tokenizer.chat_template().source.empty())
    return std::nullopt;
  const BpeDefinition* bpe = bpe_definition_of(tokenizer);
  return TemplateSources{"the model's chat template", tokenizer.chat_template().source,
                         bpe != nullptr ? bpe->chat_extras.tool_template : ""};
}

bool has_words(const jinja::Value& value) {
  bool found = false;
  for_each_text(value, [&](const jinja::Text& text) {
    found |= !utf8::without_leading(text.bytes(), jinja::is_space).empty();
  });
  return found;
}

class FormatWriter : public ChatWriter {
 public:
  FormatWriter(const Tokenizer& tokenizer, const CorpusOptions& options)
      : tokenizer_(tokenizer),
        format_(chat_format(tokenizer, options.chat_format)),
        has_reasoning_(options.version > 1) {
    if (!options.chat_arguments.empty()) left_out.insert("the template's arguments");
  }

  Document encode(const Conversation& chat) override {
    for (const auto& [name, value] : chat.variables) {
      if (name != "tools" && value.is_defined())
        left_out.insert(name == "documents" ? name : "the template's arguments");
    }
    return encode_chat(tokenizer_, format_, plain_messages(chat, has_reasoning_));
  }
  std::vector<Token> prompt(const Conversation& chat) override {
    return encode_chat(tokenizer_, format_, plain_messages(chat, has_reasoning_), true).tokens;
  }

 private:
  const Tokenizer& tokenizer_;
  ChatFormat format_;
  bool has_reasoning_;
};

class TemplateWriter : public ChatWriter {
 public:
  TemplateWriter(const Tokenizer& tokenizer, const TemplateSources& sources,
                 const CorpusOptions& options)
      : tokenizer_(tokenizer),
        plain_(sources.plain, sources.name, kTemplateRemedy),
        variables_(read_chat_arguments(options.chat_arguments, "the chat's arguments")) {
    if (!sources.with_tools.empty())
      with_tools_.emplace(sources.with_tools, sources.name + " for tools", kTemplateRemedy);
    const auto date = parse_date(options.chat_date.empty() ? todays_date() : options.chat_date);
    if (!date)
      fail<InputError>("the chat's date is '{:.40}'. Write it as in 2026-01-31.",
                       options.chat_date);
    today_ = *date;
    variables_.emplace("tools", nullptr);
    variables_.emplace("documents", nullptr);
    if (const BpeDefinition* bpe = bpe_definition_of(tokenizer)) {
      for (const auto& [name, token] : bpe->chat_extras.tokens)
        variables_.emplace(name, jinja::text_value(token));
    } else {
      variables_.emplace("bos_token", jinja::text_value(tokenizer.chat_template().bos_token));
      if (tokenizer.end_token()) variables_.emplace("eos_token", jinja::text_value(kNamelessEnd));
    }
  }

  Document encode(const Conversation& chat) override {
    const jinja::Text text = render(chat, chat.messages.size(), false);
    check_printed(chat, text);
    const bool is_marked = template_for(chat).marks_generation();
    const std::vector<AnswerSpan> answers =
        is_marked ? generated_spans(text) : infer_answers(chat, text);
    if (answers.empty() && first_answer(chat, 0) < chat.messages.size()) {
      template_for(chat).reject(is_marked ? "{% generation %} encloses none of this chat's answers"
                                          : kCannotTell);
    }
    return encode_rendered(tokenizer_, text, answers);
  }

  std::vector<Token> prompt(const Conversation& chat) override {
    return encode_rendered(tokenizer_, render(chat, chat.messages.size(), true), {}).tokens;
  }

 private:
  static constexpr const char* kCannotTell =
      "it prints no word of an answer, so the assistant's spans cannot be told. Print each answer "
      "between {% generation %} and {% endgeneration %}";

  const jinja::Template& template_for(const Conversation& chat) const {
    const bool has_tools = chat.variables.contains("tools") || !variables_.at("tools").is_none();
    return with_tools_ && has_tools ? *with_tools_ : plain_;
  }

  jinja::Text render(const Conversation& chat, size_t messages, bool prompts) const {
    jinja::Variables variables = chat.variables;
    variables.insert(variables_.begin(), variables_.end());
    variables["messages"] =
        jinja::Items(chat.messages.begin(), chat.messages.begin() + static_cast<int64_t>(messages));
    variables["add_generation_prompt"] = prompts;
    return template_for(chat).render(variables, today_);
  }

  static size_t first_answer(const Conversation& chat, size_t from) {
    while (from < chat.messages.size() && chat.role(from) != "assistant") ++from;
    return from;
  }

  std::vector<AnswerSpan> infer_answers(const Conversation& chat, const jinja::Text& text) const {
    const size_t answer = first_answer(chat, 1);
    return inferred_spans(
        text, chat, answer < chat.messages.size() ? render(chat, answer, true) : jinja::Text(),
        answer);
  }

  void check_printed(const Conversation& chat, const jinja::Text& text) {
    std::set<int32_t> printed;
    for (const auto& span : text.spans()) {
      if (span.origin.is_data) printed.insert(span.origin.message);
    }
    const auto tools = chat.variables.find("tools");
    if (tools != chat.variables.end() && has_words(tools->second) && !printed.contains(-1))
      left_out.insert("tools");
    for (size_t i = 0; i < chat.messages.size(); ++i) {
      if (printed.contains(static_cast<int32_t>(i))) continue;
      if (has_words(chat.field(i, "tool_calls"))) left_out.insert("tool calls");
      if (!has_words(chat.field(i, "content"))) continue;
      if (chat.role(i) == "assistant" && !template_for(chat).marks_generation())
        template_for(chat).reject(kCannotTell);
      left_out.insert(chat.role(i) + " messages");
    }
  }

  const Tokenizer& tokenizer_;
  jinja::Template plain_;
  std::optional<jinja::Template> with_tools_;
  jinja::Variables variables_;
  std::chrono::year_month_day today_{};
};

}  // namespace

std::unique_ptr<ChatWriter> make_chat_writer(const Tokenizer& tokenizer,
                                             const CorpusOptions& options) {
  if (const auto sources = template_sources(tokenizer, options))
    return std::make_unique<TemplateWriter>(tokenizer, *sources, options);
  return std::make_unique<FormatWriter>(tokenizer, options);
}

std::optional<Token> answer_end_token(ChatWriter& writer, const Tokenizer& tokenizer) {
  // Some templates end the last answer otherwise than the others, and some not at all.
  const Document chat = writer.encode(read_conversation(
      R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}, {"role": "user", "content": "c"}]})"));
  const BpeDefinition* bpe = bpe_definition_of(tokenizer);
  for (size_t i = chat.tokens.size(); i-- > 0;) {
    const Token token = chat.tokens[i];
    if (!chat.is_target[i]) continue;
    if (token == tokenizer.end_token() || (bpe != nullptr && bpe->added_tokens.contains(token)))
      return token;
  }
  return std::nullopt;
}

bool reads_clock(const Tokenizer& tokenizer, const CorpusOptions& options) {
  const auto sources = template_sources(tokenizer, options);
  return sources &&
         (sources->plain + sources->with_tools).find("strftime_now") != std::string::npos;
}

bool is_date(const std::string& text) { return parse_date(text).has_value(); }

std::string todays_date() { return fmt::format("{:%Y-%m-%d}", fmt::localtime(std::time(nullptr))); }

}  // namespace lockstep
