#include "data/chat/conversation.hpp"

#include <algorithm>

#include "runtime/io/json.hpp"

namespace lockstep {
namespace {

using jinja::Entries;
using jinja::Items;
using jinja::Value;

/// Keeps the order of keys, which templates print. The library's ordered objects take quadratic
/// time.
class ValueBuilder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  static Value parse(std::string_view json) {
    ValueBuilder builder;
    nlohmann::json::sax_parse(json, static_cast<nlohmann::json_sax<nlohmann::json>*>(&builder));
    return builder.open_.front().at(0);
  }

  bool null() override { return add(nullptr); }
  bool boolean(bool flag) override { return add(flag); }
  bool number_integer(int64_t number) override { return add(number); }
  bool number_unsigned(uint64_t number) override {
    return number > INT64_MAX ? add(static_cast<double>(number))
                              : add(static_cast<int64_t>(number));
  }
  bool number_float(double number, const std::string&) override { return add(number); }
  bool string(std::string& text) override { return add(jinja::Text(text, {.is_data = true})); }
  bool key(std::string& name) override { return string(name); }
  bool binary(binary_t&) override { return false; }
  bool parse_error(size_t, const std::string&, const nlohmann::json::exception&) override {
    return false;
  }
  bool start_object(size_t size) override { return start_array(size); }
  bool start_array(size_t) override {
    open_.emplace_back();
    return true;
  }
  bool end_array() override { return add(close()); }
  bool end_object() override {
    const Items items = close();
    Entries entries;
    for (size_t i = 0; i < items.size(); i += 2) entries.emplace_back(items[i], items[i + 1]);
    return add(std::move(entries));
  }

 private:
  bool add(Value value) {
    open_.back().push_back(std::move(value));
    return true;
  }
  Items close() {
    Items items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  std::vector<Items> open_{1};
};

Value with_origin(const Value& value, const jinja::Origin& origin) {
  if (value.if_text() != nullptr) return jinja::Text(value.text().bytes(), origin);
  if (const jinja::Dict* dict = value.if_dict()) {
    Entries entries;
    for (const auto& [key, item] : dict->entries)
      entries.emplace_back(with_origin(key, origin), with_origin(item, origin));
    return entries;
  }
  if (value.if_list() == nullptr) return value;
  Items items = value.items();
  for (Value& item : items) item = with_origin(item, origin);
  return items;
}

void check_message(const Value& message, int32_t index) {
  // A role counts as the template's own word, since templates build special tokens from it.
  constexpr std::string_view kRoles[] = {"system",  "user",        "assistant",
                                         "tool",    "developer",   "function",
                                         "ipython", "observation", "environment"};
  const Value* role = message.if_dict() != nullptr ? message.if_dict()->field("role") : nullptr;
  if (role == nullptr || role->if_text() == nullptr)
    fail<InputError>("messages[{}] needs a role.", index);
  if (std::ranges::count(kRoles, role->text().bytes()) == 0) {
    fail<InputError>("a message has the role '{:.40}'. Use system, user, assistant or tool.",
                     role->text().bytes());
  }
  const auto holds = [&](const char* key) {
    return message.if_dict()->field(key) != nullptr && !message.if_dict()->field(key)->is_none();
  };
  const Value content = holds("content") ? *message.if_dict()->field("content") : Value();
  if (content.if_text() == nullptr && content.if_list() == nullptr &&
      (content.is_defined() || !holds("tool_calls"))) {
    fail<InputError>("messages[{}].content must be a string.", index);
  }
  for (const Value& part : content.if_list() != nullptr ? content.items() : Items()) {
    const Value* text = part.if_dict() != nullptr ? part.if_dict()->field("text") : nullptr;
    if (text == nullptr || text->if_text() == nullptr)
      fail<InputError>("messages[{}].content has a part that is no text.", index);
  }
  if (holds("tool_calls") && message.if_dict()->field("tool_calls")->if_list() == nullptr) {
    fail<InputError>("messages[{}].tool_calls must be a list.", index);
  }
}

/// As transformers, it leaves out null fields, and offers the reasoning under both usual names.
Value read_message(const Value& given, int32_t index) {
  check_message(given, index);
  Entries entries;
  for (const auto& [key, value] : given.if_dict()->entries) {
    const jinja::Origin origin{.message = index, .is_data = key.text().bytes() != "role"};
    if (!value.is_none())
      entries.emplace_back(with_origin(key, origin), with_origin(value, origin));
  }
  const jinja::Dict fields{entries};
  for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
    if (fields.field(name) == nullptr) continue;
    if (fields.field("thinking") == nullptr)
      entries.emplace(entries.begin(), jinja::text_value("thinking"), *fields.field(name));
    set_entry(entries, jinja::text_value("reasoning_content"), *fields.field(name));
    break;
  }
  return entries;
}

jinja::Variables as_variables(const Value& object, const std::string& source) {
  if (object.if_dict() == nullptr)
    fail<InputError>(R"({} must be a JSON object, such as {{"enable_thinking": false}}.)", source);
  jinja::Variables variables;
  for (const auto& [key, value] : object.if_dict()->entries) {
    const std::string& name = key.text().bytes();
    if (name == "messages" || name == "add_generation_prompt")
      fail<InputError>("{} cannot set {}. Remove it.", source, name);
    variables[name] = value;
  }
  return variables;
}

}  // namespace

const Value& Conversation::field(size_t message, std::string_view name) const {
  static const Value missing;
  const Value* found = messages[message].if_dict()->field(name);
  return found != nullptr ? *found : missing;
}

Value parse_value(std::string_view json, const std::string& source) {
  check_json(json, source);
  try {
    return ValueBuilder::parse(json);
  } catch (const jinja::Fault& fault) {
    fail<InputError>("{} is over a limit: {}.", source, fault.what());
  }
}

Conversation read_conversation(std::string_view json) {
  return conversation_of(parse_value(json, "the chat"));
}

Conversation conversation_of(const Value& row) {
  const jinja::Dict& fields = *row.if_dict();
  Conversation chat;
  if (fields.field("messages")->if_list() == nullptr) fail<InputError>("messages must be a list.");
  for (const Value& message : fields.field("messages")->items()) {
    chat.messages.push_back(read_message(message, static_cast<int32_t>(chat.messages.size())));
  }
  const auto given = [&](const char* key) {
    return fields.field(key) != nullptr ? *fields.field(key) : Value(nullptr);
  };
  if (const Value arguments = given("chat_template_kwargs"); !arguments.is_none()) {
    const char* const name = "chat_template_kwargs";
    chat.variables = as_variables(
        arguments.if_text() != nullptr ? parse_value(arguments.text().bytes(), name) : arguments,
        name);
  }
  for (const char* key : {"tools", "documents"}) {
    Value list = given(key);
    if (list.if_text() != nullptr &&
        list.is_true()) {  // tables keep schemas as text, since their keys vary
      list = parse_value(list.text().bytes(), key);
    }
    if (list.if_list() == nullptr && list.is_true()) fail<InputError>("{} must be a list.", key);
    if (list.if_list() != nullptr) chat.variables[key] = list;
  }
  return chat;
}

Conversation question(const std::string& text) {
  const Entries message{{jinja::text_value("role"), jinja::text_value("user")},
                        {jinja::text_value("content"), jinja::text_value(text)}};
  return {.messages = {read_message(message, 0)}};
}

jinja::Variables read_chat_arguments(std::string_view json, const std::string& source) {
  if (json.empty()) return {};
  return as_variables(parse_value(json, source), source);
}

void for_each_text(const Value& value, const std::function<void(const jinja::Text&)>& visit) {
  if (value.if_text() != nullptr) return visit(value.text());
  if (const jinja::List* list = value.if_list()) {
    for (const Value& item : list->items) for_each_text(item, visit);
  } else if (const jinja::Dict* dict = value.if_dict()) {
    for (const auto& entry : dict->entries) for_each_text(entry.second, visit);
  }
}

}  // namespace lockstep
