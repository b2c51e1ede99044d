#include "data/rows/message_forms.hpp"

#include <utility>

#include "data/rows/fields.hpp"
#include "data/text/names.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

using jinja::Entries;
using jinja::Items;
using jinja::text_value;
using jinja::Value;

/// Templates have roles of their own under the last two names, so these count only in ShareGPT.
std::string usual_role(const std::string& given, bool is_share_gpt) {
  const std::string role = plain_name(given);
  if (role == "human") return "user";
  if (is_among(role, {"gpt", "chatgpt", "bot", "model", "ai", "bing", "bard"})) return "assistant";
  const bool is_result =
      is_among(role, {"function_response", "function-response", "tool_response"});
  return is_result || (is_share_gpt && is_among(role, {"observation", "function"})) ? "tool" : role;
}

/// Parts that are thoughts move to `reasoning`.
Value with_usual_parts(const Value& content, std::string& reasoning) {
  if (content.if_list() == nullptr) return content;
  Items parts;
  for (const Value& part : content.items()) {
    Value text = part;
    if (part.if_dict() != nullptr) {
      const ColumnNames as_given;
      const Fields fields(part, as_given);
      const Value type = fields.peek({"type"});
      const std::string kind = type.if_text() != nullptr ? type.text().bytes() : "text";
      text = fields.peek({"text", "content", "value", "thinking", "refusal"});
      if (is_among(kind, {"reasoning", "thinking"}) && text.if_text() != nullptr) {
        reasoning += text.text().bytes();
        continue;
      }
      if (!is_among(kind, {"text", "input_text", "output_text", "refusal"})) text = {};
    }
    parts.push_back(
        text.if_text() == nullptr
            ? part
            : Value(Entries{{text_value("type"), text_value("text")}, {text_value("text"), text}}));
  }
  return parts;
}

/// From one call with a name and arguments, a list of them, or the JSON of either.
Value as_tool_calls(const Value& given) {
  const Value parsed =
      given.if_text() != nullptr ? parse_value(given.text().bytes(), "a function call") : given;
  Items calls = parsed.if_list() != nullptr ? parsed.items() : Items{parsed};
  for (Value& call : calls) {
    if (call.if_dict() == nullptr || call.if_dict()->field("name") == nullptr)
      fail<InputError>("a function call needs a name and arguments.");
    call = Entries{{text_value("type"), text_value("function")}, {text_value("function"), call}};
  }
  return calls;
}

/// Trainers have many names for the same mark.
bool read_training_marks(Fields& fields, const std::string& role, int version, Row& row) {
  bool is_trained = true;
  for (const std::string_view key : {"weight", "loss_weight", "loss_mask", "loss", "train",
                                     "training", "trainable", "train_loss", "masked"}) {
    if (version < 2 && key != "weight") continue;
    const Value mark = fields.take({key});
    if (!holds_something(mark)) continue;
    const std::optional<bool> truth = truth_of(mark);
    if (!truth && role == "assistant") {
      fail<InputError>("a message's \"{}\" must be 0 or 1: all targets count alike.", key);
    }
    const bool says_train = truth != (key == "masked");
    is_trained &= says_train;
    if (says_train && role != "assistant" && key != "weight") {
      row.remarks.insert(fmt::format(
          "warning: only the assistant is trained, although another message has \"{}\"", key));
    }
  }
  return is_trained;
}

bool is_known_in_message(const std::string& key) {
  return is_among(key,
                  {"name", "id", "tool_calls", "tool_call_id", "reasoning", "reasoning_content",
                   "thinking", "refusal", "annotations", "index", "timestamp", "markdown"});
}

}  // namespace

void MessageList::add(const char* role, const std::string& content, bool may_be_trained) {
  messages_.emplace_back(Entries{{text_value("role"), text_value(role)},
                                 {text_value("content"), text_value(content)}});
  is_trained_.push_back(may_be_trained);
}

void MessageList::add_all(const Value& list, bool may_be_trained) {
  for (const Value& message : list.items()) add_message(message, may_be_trained);
}

void MessageList::add_message(const Value& given, bool may_be_trained) {
  if (given.if_dict() == nullptr)
    fail<InputError>("messages[{}] must be an object with a role and content.", messages_.size());
  Fields fields(given, options_.columns);
  for (const char* usual : {"role", "content"}) {
    if (fields.is_renamed(usual)) row_.renamed.insert(usual);
  }
  const bool is_share_gpt = !fields.peek({"role"}).is_defined();
  const Value speaker = fields.take({"role", "from"});
  if (speaker.if_text() == nullptr) {
    fail<InputError>("messages[{}] needs a role. If it has another name, set data.columns.role.",
                     messages_.size());
  }
  std::string role = usual_role(speaker.text().bytes(), is_share_gpt);
  std::string reasoning;
  Value content = with_usual_parts(fields.take({"content", "value"}), reasoning);
  Value call = fields.take({"function_call"});
  if (is_among(role, {"function_call", "function-call", "tool_call"})) {
    role = "assistant";
    call = std::exchange(content, text_value(""));
  }
  const bool is_marked = read_training_marks(fields, role, options_.version, row_);

  Entries entries{{text_value("role"), text_value(role)}};
  if (content.is_defined()) entries.emplace_back(text_value("content"), content);
  for (const auto& [key, value] : fields.rest()) {
    constexpr size_t kMostKeys = 1000;
    if (entries.size() > kMostKeys) fail<InputError>("a message has over {} keys.", kMostKeys);
    set_entry(entries, key, value);
    if (!holds_something(value) || is_known_in_message(key.text().bytes())) continue;
    row_.remarks.insert(fmt::format("note: a message's {:?} counts only if the template prints it",
                                    key.text().bytes().substr(0, 40)));
  }
  if (!reasoning.empty())
    set_entry(entries, text_value("reasoning_content"), text_value(reasoning));
  if (holds_something(call)) set_entry(entries, text_value("tool_calls"), as_tool_calls(call));
  messages_.emplace_back(std::move(entries));
  is_trained_.push_back(may_be_trained && is_marked);
}

void MessageList::add_system(const std::string& content) {
  if (content.empty()) return;
  const jinja::Dict* first = messages_.empty() ? nullptr : messages_[0].if_dict();
  if (first != nullptr && *first->field("role") == text_value("system")) {
    const Value* own = first->field("content");
    if (own == nullptr || *own != text_value(content)) {
      row_.remarks.insert(
          "warning: the column \"system\" gives way to the chat's own system message");
    }
    return;
  }
  add("system", content);
  std::rotate(messages_.begin(), messages_.end() - 1, messages_.end());
  std::rotate(is_trained_.begin(), is_trained_.end() - 1, is_trained_.end());
}

Conversation MessageList::finish(Entries extras) && {
  extras.emplace_back(text_value("messages"), std::move(messages_));
  Conversation chat = conversation_of(std::move(extras));
  for (size_t i = 0; i < is_trained_.size(); ++i) {
    if (!is_trained_[i] && chat.role(i) == "assistant")
      chat.untrained.insert(static_cast<int32_t>(i));
  }
  return chat;
}

}  // namespace lockstep
