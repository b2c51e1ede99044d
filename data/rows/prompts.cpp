#include "data/rows/prompts.hpp"

#include <fmt/ranges.h>

#include <sstream>

#include "data/rows/fields.hpp"
#include "data/rows/message_forms.hpp"
#include "lockstep/data/text.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

/// Empty if the column is absent.
std::string take_words(Fields& fields, Fields::Names names) {
  const jinja::Value value = fields.take(names);
  if (!value.is_defined()) return "";
  if (value.if_text() == nullptr) fail<InputError>("{} must be a string.", *names.begin());
  return value.text().bytes();
}

/// Tables hold messages as their JSON.
bool holds_messages(const jinja::Value& prompt) {
  if (prompt.if_text() == nullptr) return prompt.if_list() != nullptr;
  std::string start = prompt.text().bytes().substr(0, 32);
  std::erase_if(start, [](char letter) {
    return std::string_view(" \t\n\"").find(letter) != std::string_view::npos;
  });
  return start.starts_with("[{role:") || start.starts_with("[{from:") ||
         start.starts_with("[{content:");
}

void add_instruction(Fields& fields, MessageList& messages) {
  for (const jinja::Value& pair : as_list(fields.take({"history"}), "history").items()) {
    const jinja::Items turn = pair.if_list() != nullptr ? pair.items() : jinja::Items();
    if (turn.size() != 2 || turn[0].if_text() == nullptr || turn[1].if_text() == nullptr)
      fail<InputError>("history must be a list of pairs, each a question and its answer.");
    messages.add("user", turn[0].text().bytes());
    messages.add("assistant", turn[1].text().bytes());
  }
  const std::string instruction = take_words(fields, {"instruction"});
  const std::string input = take_words(fields, {"input", "context"});
  messages.add("user", instruction + (instruction.empty() || input.empty() ? "" : "\n") + input);
}

[[noreturn]] void fail_without_prompt(const Fields& fields) {
  std::vector<std::string> names;
  for (const auto& entry : fields.rest()) names.push_back(entry.first.text().bytes());
  fail<InputError>(
      "the row has no prompt, messages, instruction or text. It has the columns {{{:.200}}}. Name "
      "yours, as in --columns prompt=NAME or data.columns.prompt=NAME.",
      fmt::format("{:?}", fmt::join(names, ", ")));
}

}  // namespace

ChatWriter& PromptEncoder::chats() {
  if (!chats_) chats_ = make_chat_writer(tokenizer_, options_);
  return *chats_;
}

std::vector<Token> PromptEncoder::encode_chat(const Conversation& chat,
                                              std::set<std::string>& found) {
  std::vector<Token> tokens = chats().prompt(chat);
  remarks.merge(found);
  remarks.merge(chats().remarks);
  return tokens;
}

std::vector<Token> PromptEncoder::encode_messages(const std::vector<ChatMessage>& messages) {
  Row row;
  MessageList list(options_, row);
  for (const ChatMessage& message : messages) list.add(message.role.c_str(), message.content);
  list.add_system(system);
  return encode_chat(std::move(list).finish({}), row.remarks);
}

Prompt PromptEncoder::encode_text(const std::string& text) {
  if (asks_texts || !system.empty()) return {encode_messages({{"user", text}}), true};
  std::vector<Token> tokens = tokenizer_.encode_parts({{text, options_.special_tokens}});
  const std::optional<Token> start = tokenizer_.start_token();
  if (start && (tokens.empty() || tokens[0] != start)) tokens.insert(tokens.begin(), *start);
  if (tokens.empty()) fail<InputError>("the prompt is empty. Give some text to continue.");
  return {tokens, false};
}

Prompt PromptEncoder::encode_row(const jinja::Value& object) {
  if (object.if_dict() == nullptr)
    fail<InputError>("the row must be an object, such as {{\"prompt\": \"Once upon a time\"}}.");
  Fields fields(object, options_.columns);
  const Fields::Names kMessages = {"messages", "conversations", "conversation", "dialog", "chat"};
  // The user's names decide first.
  std::string_view form;
  for (const bool is_renamed : {true, false}) {
    for (const std::string_view usual : {"prompt", "messages", "instruction", "text"}) {
      const bool is_there =
          (usual == "messages" ? fields.peek(kMessages) : fields.peek({usual})).is_defined();
      if (form.empty() && is_there && fields.is_renamed(usual) == is_renamed) form = usual;
    }
  }
  if (form.empty()) fail_without_prompt(fields);

  Row row;
  MessageList messages(options_, row);
  const std::string own_system = take_words(fields, {"system", "system_prompt"});
  if (form == "instruction") {
    add_instruction(fields, messages);
  } else if (form == "messages") {
    messages.add_all(as_list(fields.take(kMessages), "messages"));
  } else if (form == "prompt" && holds_messages(fields.peek({"prompt"}))) {
    messages.add_all(as_list(fields.take({"prompt"}), "prompt"));
  } else {
    const std::string text = take_words(fields, {form});
    if (own_system.empty() && system.empty() && !asks_texts) return encode_text(text);
    messages.add("user", text);
  }
  messages.add_system(own_system.empty() ? system : own_system);
  jinja::Entries extras;
  for (const char* key : {"tools", "documents", "chat_template_kwargs"}) {
    if (const jinja::Value value = fields.take({key}); holds_something(value))
      extras.emplace_back(jinja::text_value(key), value);
  }
  Conversation chat = std::move(messages).finish(std::move(extras));
  while (!chat.messages.empty() && chat.role(chat.messages.size() - 1) == "assistant") {
    chat.messages.pop_back();
    remarks.insert("note: where a chat ends with an answer, the model gives its own in its place");
  }
  if (chat.messages.empty()) fail<InputError>("the chat has no message to answer. Add a user's.");
  return {encode_chat(chat, row.remarks), true};
}

Prompt PromptEncoder::encode(const RawRow& raw) {
  const jinja::Value object = parse_value(raw.json, raw.place);
  try {
    return encode_row(object);
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", raw.place, error.what());
  }
}

std::vector<Prompt> PromptEncoder::read(const std::string& path, int64_t most_tokens) {
  std::vector<Prompt> prompts;
  const auto add = [&](Prompt prompt, const std::string& place) {
    if (std::ssize(prompt.tokens) > most_tokens) {
      fail<InputError>("{}: the prompt has {} tokens, but the model takes at most {}. Shorten it.",
                       place, prompt.tokens.size(), most_tokens);
    }
    prompts.push_back(std::move(prompt));
  };
  if (const RowFormat* format = row_format_of(path)) {
    const std::unique_ptr<RowReader> rows = format->open(path, options_.columns);
    while (const std::optional<RawRow> raw = rows->next()) add(encode(*raw), raw->place);
    if (!rows->notes.empty()) remarks.insert(rows->notes.substr(0, rows->notes.size() - 1));
  } else {
    std::istringstream lines(read_text(path));
    int64_t number = 0;
    for (std::string line; std::getline(lines, line);) {
      const std::string place = fmt::format("{}:{}", path, ++number);
      if (line.ends_with('\r')) line.pop_back();
      if (line.find_first_not_of(" \t") == std::string::npos) continue;
      if (line.starts_with("{\"") && line.ends_with('}')) {
        if (ending_of(path).empty()) {  // such as /dev/stdin
          add(encode({line, place}), place);
          continue;
        }
        remarks.insert(
            "warning: lines that look like JSON are taken as text. Name a file of rows .jsonl.");
      }
      Prompt prompt;
      try {
        prompt = encode_text(line);
      } catch (const InputError& error) {
        fail<InputError>("{}: {}", place, error.what());
      }
      add(std::move(prompt), place);
    }
  }
  if (prompts.empty()) fail<InputError>("{} holds no prompt. Add one.", path);
  return prompts;
}

}  // namespace lockstep
