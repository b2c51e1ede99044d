// The known chat formats, and which of them a Jinja template describes.
#include <algorithm>
#include <map>

#include "data/tokenizers/pattern.hpp"
#include "lockstep/data/chat.hpp"
#include "lockstep/data/text.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/json.hpp"

namespace lockstep {
namespace {

constexpr const char* kRemedy =
    "Set data.chat_format (or --chat-format) to chatml, llama3, llama3.1, zephyr, olmo, or a Jinja "
    "or JSON file as docs/chats.md describes.";
constexpr const char* kLlamaDates =
    "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n";

ChatFormat with_headers(ChatFormat format, const std::string& before, const std::string& after) {
  format.system_header = before + "system" + after;
  format.user_header = before + "user" + after;
  format.assistant_header = before + "assistant" + after;
  return format;
}

std::optional<ChatFormat> named_format(const std::string& name, const std::string& bos_token) {
  if (name == "chatml") {
    return with_headers(
        {.ending = "<|im_end|>\n", .answer_ending = "<|im_end|>", .after_answer = "\n"},
        "<|im_start|>", "\n");
  }
  if (name == "llama3" || name == "llama3.1") {
    ChatFormat format = with_headers({.start = "<|begin_of_text|>",
                                      .ending = "<|eot_id|>",
                                      .answer_ending = "<|eot_id|>",
                                      .trims_content = true},
                                     "<|start_header_id|>", "<|end_header_id|>\n\n");
    if (name == "llama3.1") {
      format.system_header += kLlamaDates;
      format.default_system = "";
    }
    return format;
  }
  if (name != "zephyr" && name != "olmo") return std::nullopt;
  return with_headers({.start = name == "olmo" ? bos_token : "",
                       .ending = name == "olmo" ? "\n" : "{end}\n",
                       .answer_ending = "{end}",
                       .after_answer = "\n",
                       .after_last_answer = name == "zephyr"},
                      "<|", "|>\n");
}

ChatFormat read_format(const std::string& path) {
  ChatFormat format;
  const std::map<std::string, std::string*> texts{{"start", &format.start},
                                                  {"system_header", &format.system_header},
                                                  {"user_header", &format.user_header},
                                                  {"assistant_header", &format.assistant_header},
                                                  {"ending", &format.ending},
                                                  {"answer_ending", &format.answer_ending},
                                                  {"after_answer", &format.after_answer}};
  const std::map<std::string, bool*> flags{{"after_last_answer", &format.after_last_answer},
                                           {"trims_content", &format.trims_content}};
  const nlohmann::json document = parse_json(read_text(path, 1 << 20), path);
  const JsonField root(document, path);
  for (const auto& [key, field] : root.members()) {
    if (texts.contains(key)) {
      *texts.at(key) = field.text();
    } else if (flags.contains(key)) {
      if (!document.at(key).is_boolean()) field.reject("must be true or false");
      *flags.at(key) = document.at(key).get<bool>();
    } else if (key == "default_system") {
      format.default_system = field.text();
    } else {
      field.reject("is no field of a chat format; docs/chats.md lists them");
    }
  }
  if (format.answer_ending.empty()) root.reject("needs an answer_ending, such as \"{end}\"");
  return format;
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  std::string result;
  size_t done = 0;
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, done)) {
    result.append(text, done, at - done).append(to);
    done = at + from.size();
  }
  text = result + text.substr(done);
}

std::vector<std::string> matches_in(std::string_view text, const std::string& pattern) {
  const Pattern::Searcher searcher{Pattern(pattern)};
  std::vector<std::string> matches;
  for (size_t from = 0; const auto match = searcher.find(text, from);) {
    matches.emplace_back(*match);
    from = match->data() + match->size() - text.data();
  }
  return matches;
}

/// For chat_format(), and for runs of data version 1. A template counts as a known format if it has
/// that format's marks, and no other words that it could print.
class Recogniser {
 public:
  explicit Recogniser(ChatTemplate given) : given_(std::move(given)) {}

  ChatFormat recognise() const {
    // Llama 3.1 and later have much text for tools, which a plain chat never reaches.
    if (has("<|start_header_id|>") && has("Cutting Knowledge Date: December 2023") &&
        has("26 Jul 2024")) {
      return *named_format("llama3.1", "");
    }
    ChatFormat format = *named_format(family(), given_.bos_token);
    format.start = has("bos_token") ? given_.bos_token : "";
    if (format.start.empty() && has("<|begin_of_text|>")) format.start = "<|begin_of_text|>";
    if (format.start.empty() && given_.source.starts_with("{{ eos_token }}"))
      format.start = "{end}";
    format.after_last_answer = !has("not loop.last");
    format.trims_content = has("trim") || has(".strip()");
    if (has("<|im_start|>")) format.default_system = default_system();
    refuse_other_words(format);
    return format;
  }

 private:
  bool has(std::string_view text) const { return given_.source.find(text) != std::string::npos; }

  std::string family() const {
    if (has("<|im_start|>") && has("<|im_end|>")) return "chatml";
    if (has("<|start_header_id|>") && has("<|eot_id|>")) return "llama3";
    const auto user_turns = matches_in(given_.source, R"(<\|user\|>(\n|\\n)['"][^}]*\}\})");
    if (user_turns.size() == 1 && has("<|assistant|>") && has("eos_token")) {
      return user_turns[0].find("eos_token") == std::string::npos ? "olmo" : "zephyr";
    }
    fail<InputError>("the model's chat template is of no known format. {}", kRemedy);
  }

  std::optional<std::string> default_system() const {
    constexpr const char* kPrompt =
        R"((?<=<\|im_start\|>system\n|<\|im_start\|>system\\n)[^'"\\{]+?(?=<\|im_end\|>))";
    const auto prompts = matches_in(given_.source, kPrompt);
    return prompts.empty() ? std::nullopt : std::optional(prompts[0]);
  }

  void refuse_other_words(const ChatFormat& format) const {
    // Quoted strings, and the text between two tags.
    constexpr const char* kPrintable =
        R"('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|(?:\}\}|%\}|^(?<!\n))[^{]+)";
    for (const std::string& printable : matches_in(given_.source, kPrintable)) {
      std::string rest = printable;
      // Qwen's branches for tools, which no message of ours takes.
      if (has("<tool_call>") && !matches_in(rest, "tool|arguments").empty()) continue;
      if (format.default_system) replace_all(rest, *format.default_system, "");
      for (const char* known :
           {"\\n", "<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|end_header_id|>",
            "<|eot_id|>", "<|begin_of_text|>", "system", "user", "assistant", "role", "content"}) {
        replace_all(rest, known, "");
      }
      if (matches_in(rest, R"([\p{L}\p{N}:#])").empty()) continue;
      replace_all(rest = printable, "\n", "\\n");
      fail<InputError>("the model's chat template is of no known format, since it holds {:.80}. {}",
                       rest, kRemedy);
    }
  }

  ChatTemplate given_;
};

}  // namespace

ChatFormat chat_format(const Tokenizer& tokenizer, const std::string& name) {
  const ChatTemplate given = tokenizer.chat_template();
  if (const auto named = named_format(name, given.bos_token)) return *named;
  if (name != "auto") return read_format(name);
  if (given.source.empty()) fail<InputError>("the tokenizer has no chat template. {}", kRemedy);
  return Recogniser(given).recognise();
}

}  // namespace lockstep
