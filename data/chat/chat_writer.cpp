#include "data/chat/chat_writer.hpp"

#include <fmt/chrono.h>

#include <algorithm>

#include "data/chat/format_template.hpp"
#include "data/chat/omissions.hpp"
#include "data/chat/plain_messages.hpp"
#include "data/chat/span_tokens.hpp"
#include "data/jinja/printing.hpp"
#include "data/jinja/template.hpp"
#include "data/text/utf8.hpp"
#include "data/tokenizers/bpe.hpp"
#include "data/tokenizers/builtin.hpp"
#include "data/tokenizers/editing.hpp"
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

/// The first of the format's marks, such as <|im_end|>, that is no token of this tokenizer.
std::string missing_mark(const Tokenizer& tokenizer, const std::string& text) {
  const size_t begin = text.find("<|");
  const size_t end = text.find("|>", begin);
  if (end == std::string::npos) return "";
  std::string mark = text.substr(begin, end + 2 - begin);
  // Some tokenizers put a space before any text.
  return encode_continuation(tokenizer, {{mark, true}}).size() > 2 ? mark : "";
}

/// An answer that ended in letters would teach the model no way to stop.
ChatFormat format_to_train(const Tokenizer& tokenizer, const CorpusOptions& options,
                           std::string& remark) {
  ChatFormat format = chat_format(tokenizer, options.chat_format);
  const std::string mark = missing_mark(tokenizer, format.answer_ending);
  if (mark != format.answer_ending || options.version < 2 || !tokenizer.end_token()) return format;
  format.answer_ending = "{end}";
  remark = fmt::format(
      "note: the tokenizer lacks {} (model.add_tokens can add it), so the end token ends an answer",
      mark);
  return format;
}

/// Most templates expect a message's content as one text.
Conversation with_joined_parts(Conversation chat) {
  for (jinja::Value& message : chat.messages) {
    const jinja::Value* content = message.if_dict()->field("content");
    if (content == nullptr || content->if_list() == nullptr) continue;
    jinja::Text joined;
    for (const jinja::Value& part : content->items())
      joined.append(part.if_dict()->field("text")->text());
    jinja::Entries entries = message.if_dict()->entries;
    set_entry(entries, jinja::text_value("content"), std::move(joined));
    message = std::move(entries);
  }
  return chat;
}

/// A call's arguments that are given as the text of their JSON, as OpenAI's are.
std::vector<std::string> arguments_as_text(const Conversation& chat) {
  std::vector<std::string> texts;
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    for (const jinja::Value& call : chat.field(i, "tool_calls").items()) {
      const jinja::Value* function =
          call.if_dict() != nullptr ? call.if_dict()->field("function") : nullptr;
      const jinja::Dict* fields = (function != nullptr ? *function : call).if_dict();
      const jinja::Value* arguments = fields != nullptr ? fields->field("arguments") : nullptr;
      if (arguments != nullptr && arguments->if_text() != nullptr)
        texts.push_back(arguments->text().bytes());
    }
  }
  return texts;
}

class FormatWriter : public ChatWriter {
 public:
  FormatWriter(const Tokenizer& tokenizer, const CorpusOptions& options)
      : tokenizer_(tokenizer),
        format_(format_to_train(tokenizer, options, remark_)),
        has_arguments_(!options.chat_arguments.empty()),
        has_reasoning_(options.version > 1) {}

  Document encode(const Conversation& chat) override {
    if (!remark_.empty()) remarks.insert(remark_);
    if (has_arguments_) leave_out("the template's arguments");
    for (const auto& [name, value] : chat.variables) {
      if (name != "tools" && value.is_defined())
        leave_out(name == "documents" ? name : "the template's arguments");
    }
    return encode_chat(tokenizer_, format_, plain_messages(chat, has_reasoning_));
  }
  std::vector<Token> prompt(const Conversation& chat) override {
    return encode_chat(tokenizer_, format_, plain_messages(chat, has_reasoning_), true).tokens;
  }

 private:
  const Tokenizer& tokenizer_;
  std::string remark_;
  ChatFormat format_;
  bool has_arguments_;
  bool has_reasoning_;
};

class TemplateWriter : public ChatWriter {
 public:
  TemplateWriter(const Tokenizer& tokenizer, const TemplateSources& sources,
                 const CorpusOptions& options)
      : tokenizer_(tokenizer),
        plain_(sources.plain, sources.name, kTemplateRemedy),
        variables_(read_chat_arguments(options.chat_arguments, "the chat's arguments")) {
    for (const char* use : {"'text'", "\"text\"", ".text"})
      reads_parts_ |= sources.plain.find(use) != std::string::npos;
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

  Document encode(const Conversation& given) override {
    const Conversation chat = reads_parts_ ? given : with_joined_parts(given);
    const jinja::Text text = render(chat, chat.messages.size(), false);
    check_printed(chat, text);
    const bool is_marked = template_for(chat).marks_generation();
    const std::vector<AnswerSpan> answers =
        is_marked ? generated_spans(text, chat) : infer_answers(chat, text);
    if (answers.empty() && first_answer(chat, 0) < chat.messages.size()) {
      template_for(chat).reject(is_marked ? "{% generation %} encloses none of this chat's answers"
                                          : kCannotTell);
    }
    const auto is_answer = [](const jinja::Value& message) {
      return *message.if_dict()->field("role") == jinja::text_value("assistant");
    };
    if (!is_marked && std::ssize(answers) > std::ranges::count_if(chat.messages, is_answer)) {
      remarks.insert(
          "warning: the template prints an answer in several places; check the targets with "
          "lockstep tokenize");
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
    if (!template_for(chat).marks_generation() && loses_all_answers(chat, text))
      template_for(chat).reject(kCannotTell);
    for (const std::string& kind : omissions(chat, text)) leave_out(kind);
    for (const std::string& arguments : arguments_as_text(chat)) {
      const std::string quoted = as_json(jinja::text_value(arguments)).bytes();
      if (!arguments.starts_with("{\"") || text.find(quoted) == std::string::npos) continue;
      remarks.insert(
          "warning: a tool call's arguments are a string, which the template puts in quotes; make "
          "them an object");
    }
  }

  const Tokenizer& tokenizer_;
  jinja::Template plain_;
  std::optional<jinja::Template> with_tools_;
  bool reads_parts_ = false;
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
    if (!utf8::without_leading(tokenizer.decode({&token, 1}), jinja::is_space).empty()) break;
  }
  return std::nullopt;
}

std::shared_ptr<Tokenizer> with_chats_of(const std::shared_ptr<Tokenizer>& tokenizer,
                                         const CorpusOptions& options) {
  const bool is_editable =
      bpe_definition_of(*tokenizer) != nullptr || is_byte_tokenizer(*tokenizer);
  if (!is_editable || (options.chat_format == "auto" && options.chat_arguments.empty()))
    return tokenizer;
  if (const auto sources = template_sources(*tokenizer, options)) {
    const std::string defaults =
        template_defaults(read_chat_arguments(options.chat_arguments, "the chat's arguments"));
    return with_chat_template(*tokenizer, defaults + sources->plain,
                              sources->with_tools.empty() ? "" : defaults + sources->with_tools);
  }
  if (options.chat_format == "auto") return tokenizer;
  std::string remark;
  return with_chat_template(*tokenizer, template_of(format_to_train(*tokenizer, options, remark)));
}

std::string words_of_format(const Tokenizer& tokenizer, const CorpusOptions& options) {
  if (const auto sources = template_sources(tokenizer, options))
    return sources->plain + sources->with_tools;
  return options.chat_format == "auto" ? ""
                                       : template_of(chat_format(tokenizer, options.chat_format));
}

bool reads_clock(const Tokenizer& tokenizer, const CorpusOptions& options) {
  const auto sources = template_sources(tokenizer, options);
  return sources &&
         (sources->plain + sources->with_tools).find("strftime_now") != std::string::npos;
}

bool is_date(const std::string& text) { return parse_date(text).has_value(); }

std::string todays_date() { return fmt::format("{:%Y-%m-%d}", fmt::localtime(std::time(nullptr))); }

}  // namespace lockstep
