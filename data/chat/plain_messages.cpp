#include "data/chat/plain_messages.hpp"

#include "data/jinja/operators.hpp"
#include "data/jinja/printing.hpp"
#include "data/text/names.hpp"

namespace lockstep {
namespace {

void add_line(std::string& text, const std::string& line) {
  text += (text.empty() ? "" : "\n") + line;
}

bool is_from_tool(const std::string& role) {
  return !is_among(role, {"system", "developer", "user", "assistant"});
}

std::string content_text(const jinja::Value& content) {
  if (content.if_list() == nullptr) return printed(content).bytes();
  std::string text;
  for (const jinja::Value& part : content.items())
    text += attribute_of(part, "text").text().bytes();
  return text;
}

std::string call_text(const jinja::Value& call) {
  const jinja::Value inner = attribute_of(call, "function");
  const jinja::Value& function = inner.is_true() ? inner : call;
  const jinja::Value name = attribute_of(function, "name");
  const jinja::Value arguments = attribute_of(function, "arguments");
  if (name.if_text() == nullptr) fail<InputError>("a tool call has no name. Give it one.");
  const std::string spelled =
      !arguments.is_true()
          ? "{}"
          : (arguments.if_text() != nullptr ? arguments.text() : as_json(arguments)).bytes();
  return fmt::format("<tool_call>\n{{\"name\": {}, \"arguments\": {}}}\n</tool_call>",
                     as_json(name).bytes(), spelled);
}

void add_tools(std::vector<ChatMessage>& messages, const jinja::Value& tools) {
  if (messages.empty() || messages[0].role != "system")
    messages.insert(messages.begin(), {"system", ""});
  add_line(messages[0].content, "<tools>");
  for (const jinja::Value& tool : tools.items())
    add_line(messages[0].content, as_json(tool).bytes());
  add_line(messages[0].content, "</tools>");
}

}  // namespace

std::vector<ChatMessage> plain_messages(const Conversation& chat, bool with_reasoning) {
  std::vector<ChatMessage> messages;
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    std::string text = content_text(chat.field(i, "content"));
    if (is_from_tool(chat.role(i))) {
      if (i == 0 || !is_from_tool(chat.role(i - 1))) messages.push_back({"user", ""});
      add_line(messages.back().content, "<tool_response>\n" + text + "\n</tool_response>");
      continue;
    }
    for (const jinja::Value& call : chat.field(i, "tool_calls").items())
      add_line(text, call_text(call));
    if (const jinja::Value& thought = chat.field(i, "reasoning_content");
        with_reasoning && thought.is_true()) {
      text = fmt::format("<think>\n{}\n</think>\n\n{}", printed(thought).bytes(), text);
    }
    messages.push_back({chat.role(i) == "developer" ? "system" : chat.role(i), std::move(text),
                        !chat.untrained.contains(static_cast<int32_t>(i))});
  }
  if (const auto tools = chat.variables.find("tools");
      tools != chat.variables.end() && tools->second.is_true()) {
    add_tools(messages, tools->second);
  }
  return messages;
}

}  // namespace lockstep
