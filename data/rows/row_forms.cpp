#include "data/rows/row_forms.hpp"

#include <fmt/ranges.h>

#include "data/jinja/printing.hpp"
#include "data/rows/fields.hpp"
#include "data/rows/message_forms.hpp"
#include "data/text/names.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

using jinja::Value;

constexpr const char* kForms =
    "The usual columns are text; prompt and completion; messages or conversations; or instruction, "
    "input and output.";

/// They say where a row came from, and no trainer learns from them.
bool is_harmless_column(const std::string& name) {
  return name.ends_with("_id") || name.starts_with("unnamed:") || name.starts_with("__") ||
         is_among(name, {"",
                         "id",
                         "idx",
                         "index",
                         "uuid",
                         "hash",
                         "url",
                         "source",
                         "dataset",
                         "split",
                         "category",
                         "topic",
                         "domain",
                         "language",
                         "lang",
                         "license",
                         "date",
                         "timestamp",
                         "meta",
                         "metadata",
                         "model",
                         "dump",
                         "file_path",
                         "token_count",
                         "length",
                         "num_tokens",
                         "attention_mask",
                         "token_type_ids"});
}

// Preference data often repeats the prompt at the start of each answer's messages.

bool asks(const Value& completion, const Value& prompt) {
  if (completion.if_list() == nullptr) return false;
  const jinja::Items messages = completion.items();
  const ColumnNames as_given;
  return messages.size() > 1 &&
         std::any_of(messages.begin(), messages.end() - 1, [&](const Value& message) {
           return message.if_dict() != nullptr &&
                  Fields(message, as_given).peek({"content", "value"}) == prompt;
         });
}

Value without_start(const Value& completion, const Value& prompt) {
  if (prompt.if_list() == nullptr) return completion;
  const jinja::Items messages = completion.items();
  const jinja::Items start = prompt.items();
  const auto [rest, unmatched] = std::ranges::mismatch(messages, start);
  return unmatched == start.end() ? Value(jinja::Items(rest, messages.end())) : completion;
}

class RowParser {
 public:
  RowParser(const Value& object, const CorpusOptions& options)
      : options_(options), fields_(object, options.columns), messages_(options, row_) {}

  Row read() && {
    for (const char* usual : kFormColumns) {
      if (fields_.is_renamed(usual)) row_.renamed.insert(usual);
    }
    (this->*choose_form())();
    if (options_.version > 1) read_row_marks();
    if (row_.is_trained && has_empty_answer())
      row_.remarks.insert("warning: an answer is empty, and is learned as such");
    for (const auto& [key, value] : fields_.rest()) {
      if (const auto remark = remark_on_unread(key, value)) row_.remarks.insert(*remark);
    }
    return std::move(row_);
  }

 private:
  using Form = void (RowParser::*)();

  Value messages() const {
    return fields_.peek({"messages", "conversations", "conversation", "dialog", "chat"});
  }

  /// The user's names decide first. Then come the three oldest forms, of which a row has only one.
  Form choose_form() const {
    const auto renamed = [&](const char* usual) { return row_.renamed.contains(usual); };
    if (renamed("messages")) return &RowParser::read_chat;
    if (renamed("instruction") || renamed("output")) return &RowParser::read_instruction;
    if (renamed("completion") || renamed("prompt")) return &RowParser::read_completion;
    if (renamed("text")) return &RowParser::read_text;

    const bool has_instruction = fields_.peek({"instruction"}).is_defined();
    const std::pair<Value, Form> forms[] = {
        {fields_.peek({"text"}), &RowParser::read_text},
        {fields_.peek({"completion"}), &RowParser::read_completion},
        {fields_.peek({"messages"}), &RowParser::read_chat},
        {messages(), &RowParser::read_chat},
        {has_instruction ? fields_.peek({"output", "response"}) : Value(),
         &RowParser::read_instruction},
        {fields_.peek({"input_ids"}), &RowParser::read_tokens}};
    const auto is_filled = [](const auto& form) { return holds_something(form.first); };
    if (std::count_if(forms, forms + 3, is_filled) > 1) {
      fail<InputError>(
          "the columns {{{:.200}}} make more than one form. Choose one, as with "
          "data.columns.messages=messages.",
          fmt::format("{:?}", fmt::join(names(), ", ")));
    }
    const auto* form = std::ranges::find_if(forms, is_filled);
    if (form == std::end(forms))
      form = std::ranges::find_if(forms, [](const auto& each) { return each.first.is_defined(); });
    if (form != std::end(forms)) return form->second;
    fail<InputError>("the row has no known form. {}", advice_on_columns(names()));
  }

  std::vector<std::string> names() const {
    std::vector<std::string> all;
    for (const auto& entry : fields_.rest()) all.push_back(entry.first.text().bytes());
    return all;
  }

  /// As an empty cell of a table gives it.
  bool has_empty_answer() const {
    if (!row_.chat) return !row_.prompt.empty() && row_.answer.empty();
    const Conversation& chat = *row_.chat;
    for (int32_t i = 0; i < std::ssize(chat.messages); ++i) {
      // Any field beside these two may be what the answer says, such as a tool call.
      const bool is_bare = chat.messages[i].if_dict()->entries.size() == 2;
      const Value& content = chat.field(i, "content");
      if (is_bare && chat.role(i) == "assistant" && !chat.untrained.contains(i) &&
          content.if_text() != nullptr && content.text().bytes().empty()) {
        return true;
      }
    }
    return false;
  }

  /// An answer may well be a number.
  static std::string text_in(const Value& value, std::string_view name) {
    if (value.if_text() != nullptr) return value.text().bytes();
    if (value.is_number() && name != "text") return as_json(value).bytes();
    fail<InputError>("{} {}. {}", name, value.is_defined() ? "must be a string" : "is missing",
                     kForms);
  }
  std::string take_text(Fields::Names names) {
    return text_in(fields_.take(names), *names.begin());
  }
  std::string take_text_if_any(Fields::Names names) {
    return holds_something(fields_.peek(names)) ? take_text(names) : "";
  }
  std::string take_system() {
    return options_.version > 1 ? take_text_if_any({"system", "system_prompt"}) : "";
  }

  void read_text() { row_.answer = take_text({"text"}); }

  void read_chat() {
    messages_.add_all(as_list(
        fields_.take({"messages", "conversations", "conversation", "dialog", "chat"}), "messages"));
    finish_chat(take_system());
  }

  /// A table holds messages as their JSON.
  Value take_text_or_messages(const char* name) {
    Value value = fields_.take({name});
    const bool is_json = options_.version > 1 && value.if_text() != nullptr &&
                         is_json_of_messages(value.text().bytes());
    return is_json ? as_list(value, name) : value;
  }

  /// Two texts, or a chat of which only the completion is trained.
  void read_completion() {
    const Value prompt = take_text_or_messages("prompt");
    const Value completion = take_text_or_messages("completion");
    const std::string system = take_system();
    if (prompt.if_list() == nullptr && completion.if_list() == nullptr && system.empty()) {
      row_.prompt = text_in(prompt, "prompt");
      row_.answer = text_in(completion, "completion");
      return;
    }
    if (prompt.if_list() != nullptr) {
      messages_.add_all(prompt, false);
    } else if (!asks(completion, prompt)) {
      messages_.add("user", text_in(prompt, "prompt"));
    }
    if (completion.if_list() != nullptr) {
      messages_.add_all(without_start(completion, prompt));
    } else {
      messages_.add("assistant", text_in(completion, "completion"));
    }
    finish_chat(system);
  }

  /// Alpaca's and Dolly's.
  void read_instruction() {
    for (const Value& pair : as_list(fields_.take({"history"}), "history").items()) {
      if (pair.if_list() == nullptr || pair.items().size() != 2)
        fail<InputError>("history must be a list of pairs, each a question and its answer.");
      messages_.add("user", text_in(pair.items()[0], "a question in history"));
      messages_.add("assistant", text_in(pair.items()[1], "an answer in history"));
    }
    const std::string instruction = take_text({"instruction"});
    const std::string input = take_text_if_any({"input", "context"});
    messages_.add("user", instruction + (instruction.empty() || input.empty() ? "" : "\n") + input);
    messages_.add("assistant", take_text({"output", "response"}));
    finish_chat(take_system());
  }

  void finish_chat(const std::string& system) {
    messages_.add_system(system);
    jinja::Entries extras;
    for (const char* key : {"tools", "documents", "chat_template_kwargs"}) {
      const bool is_tools = key == std::string_view("tools");
      if (options_.version < 2 && !is_tools) continue;
      const Value value =
          is_tools && options_.version > 1 ? fields_.take({key, "functions"}) : fields_.take({key});
      if (value.if_list() != nullptr || holds_something(value))
        extras.emplace_back(jinja::text_value(key), value);
    }
    row_.chat = std::move(messages_).finish(std::move(extras));
  }

  std::vector<int64_t> take_integers(const char* name) {
    std::vector<int64_t> integers;
    for (const Value& item : as_list(fields_.take({name}), name).items()) {
      if (!item.is_integer()) fail<InputError>("{} must be a list of integers.", name);
      integers.push_back(item.integer());
    }
    return integers;
  }

  /// As TRL and the Trainer take them.
  void read_tokens() {
    constexpr int64_t kIgnored = -100;
    const std::vector<int64_t> ids = take_integers("input_ids");
    std::vector<bool> is_target(ids.size(), true);
    std::vector<bool> is_padding(ids.size());
    for (const std::string name :
         {"labels", "completion_mask", "assistant_masks", "attention_mask"}) {
      const std::vector<int64_t> marks = take_integers(name.c_str());
      if (!marks.empty() && marks.size() != ids.size())
        fail<InputError>("{} has {} items, but input_ids has {}.", name, marks.size(), ids.size());
      for (size_t i = 0; i < marks.size(); ++i) {
        if (name == "labels" && marks[i] != kIgnored && marks[i] != ids[i])
          fail<InputError>("labels[{}] must be -100 or input_ids[{}]. Do not shift them.", i, i);
        if (marks[i] != (name == "labels" ? kIgnored : 0)) continue;
        is_target[i] = false;
        is_padding[i] = name == "attention_mask";
      }
    }
    Document& document = row_.tokens.emplace();
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] < 0 || ids[i] > INT32_MAX) fail<InputError>("input_ids[{}] is no token.", i);
      const auto token = static_cast<Token>(ids[i]);
      if (!is_padding[i]) document.append({&token, 1}, is_target[i] && !document.tokens.empty());
    }
  }

  /// TRL's `label` says whether a completion is a good one. On a text it is a class.
  void read_row_marks() {
    const bool is_completion = fields_.peek({"completion"}).is_defined();
    for (const std::string_view key : {"weight", "label"}) {
      const Value mark = fields_.peek({key});
      const bool is_boolean =
          mark.is_bool() || (mark.if_text() != nullptr && mark.text().size() > 3);
      const std::optional<bool> truth = truth_of(mark);
      if (!truth || (key == "label" && !(is_completion && is_boolean))) continue;
      fields_.take({key});
      if (*truth) continue;
      row_.is_trained = false;
      row_.remarks.insert(fmt::format("note: \"{}\" says that the row is not to be learned", key));
    }
  }

  const CorpusOptions& options_;
  Fields fields_;
  Row row_;
  MessageList messages_;
};

}  // namespace

Row read_row(const RawRow& raw, const CorpusOptions& options) {
  const Value object = parse_value(raw.json, raw.place);
  try {
    if (object.if_dict() == nullptr) {
      fail<InputError>("the row is {}, but must be an object. {}",
                       object.if_list() != nullptr ? "an array" : "a single value", kForms);
    }
    return RowParser(object, options).read();
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", raw.place, error.what());
  }
}

std::optional<std::string> remark_on_unread(const Value& name, const Value& value) {
  const std::string shown = name.text().bytes().substr(0, 40);
  if (!holds_something(value) || is_harmless_column(plain_name(shown))) return std::nullopt;
  return fmt::format("note: the column {:?} is not read", shown);
}

bool is_json_of_messages(const std::string& text) {
  std::string start = text.substr(0, 32);
  std::erase_if(start, [](char letter) {
    return std::string_view(" \t\n\"'").find(letter) != std::string_view::npos;
  });
  return start.starts_with("[{role:") || start.starts_with("[{from:") ||
         (start.starts_with("[{content:") && text.find("role") != std::string::npos);
}

bool is_form_column(const std::string& name, const ColumnNames& columns) {
  const std::string plain = plain_name(name);
  return std::ranges::any_of(columns,
                             [&](const auto& each) { return plain_name(each.second) == plain; }) ||
         std::ranges::count(kFormColumns, plain) > 0 ||
         is_among(plain,
                  {"conversations", "conversation", "dialog", "chat", "response", "input_ids"});
}

bool makes_form(const std::set<std::string>& names, const ColumnNames& columns) {
  const auto has = [&](const char* usual) {
    return names.contains(usual) ||
           (columns.contains(usual) && names.contains(plain_name(columns.at(usual))));
  };
  return std::ranges::any_of(
      std::initializer_list<const char*>{"text", "messages", "conversations", "conversation",
                                         "dialog", "chat", "input_ids", "prompt", "instruction"},
      has);
}

std::string advice_on_columns(const std::vector<std::string>& names) {
  if (names.size() == 1 && is_among(plain_name(names[0]), {"data", "rows", "train", "examples"})) {
    return fmt::format(
        "It has only the column {0:?}. If that holds all the rows, write them as a list, as jq "
        ".{0} does. If it is a text, give data.columns.text={0}.",
        names[0]);
  }
  if (std::ranges::count(names, "role") > 0 && std::ranges::count(names, "content") > 0)
    return R"(It is one message, but a row must be a whole chat: {"messages": [{"role": ...}, ...]}.)";
  const char* example =
      std::ranges::count(names, "chosen") > 0
          ? "data.columns.completion=chosen, or learn from the pairs with objective.type=dpo"
          : "data.columns.prompt=NAME data.columns.completion=NAME, or for a chat "
            "data.columns.instruction=NAME data.columns.output=NAME";
  return fmt::format("It has the columns {:.200}. {} Give yours, as in {}.",
                     fmt::format("{:?}", fmt::join(names, ", ")), kForms, example);
}

}  // namespace lockstep
