#include "data/jinja/printing.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "data/text/utf8.hpp"

namespace lockstep::jinja {
namespace {

std::string float_text(double number) {
  std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

bool is_printable(char32_t code) {
  const std::string_view category = utf8proc_category_string(static_cast<utf8proc_int32_t>(code));
  return code == ' ' || (category[0] != 'C' && category[0] != 'Z');
}

/// False if `code` is none of `characters`, each of which has its letter in `letters`.
bool append_escape(char32_t code, std::u32string_view characters, std::string_view letters,
                   std::string& bytes) {
  const size_t at = characters.find(code);
  if (at != std::u32string_view::npos) bytes += {'\\', letters[at]};
  return at != std::u32string_view::npos;
}

void append_quoted(Text& out, const Text& text) {
  const bool takes_double =
      text.find("'") != std::string::npos && text.find("\"") == std::string::npos;
  const char* quote = takes_double ? "\"" : "'";
  out.append(quote);
  out.append(text.rewritten([&](char32_t code, std::string& bytes) {
    if (append_escape(code, takes_double ? U"\\\n\r\t" : U"\\\n\r\t'", "\\nrt'", bytes)) return;
    if (is_printable(code)) return utf8::append(bytes, code);
    const auto number = static_cast<uint32_t>(code);
    bytes += fmt::format(fmt::runtime(code < 0x100     ? "\\x{:02x}"
                                      : code < 0x10000 ? "\\u{:04x}"
                                                       : "\\U{:08x}"),
                         number);
  }));
  out.append(quote);
}

void append_repr(Text& out, const Value& value) {
  const char* separator = "";
  if (const Text* text = value.if_text()) {
    append_quoted(out, *text);
  } else if (const List* list = value.if_list()) {
    const bool is_tuple = list->kind == ListKind::tuple;
    out.append(is_tuple ? "(" : "[");
    for (const Value& item : list->items) {
      out.append(std::exchange(separator, ", "));
      append_repr(out, item);
    }
    out.append(!is_tuple ? "]" : list->items.size() == 1 ? ",)" : ")");
  } else if (const Dict* dict = value.if_dict()) {
    out.append("{");
    for (const auto& [key, item] : dict->entries) {
      out.append(std::exchange(separator, ", "));
      append_repr(out, key);
      out.append(": ");
      append_repr(out, item);
    }
    out.append("}");
  } else if (value.is_bool()) {
    out.append(value.is_true() ? "True" : "False");
  } else if (value.is_number()) {
    out.append(value.is_integer() ? std::to_string(value.integer()) : float_text(value.number()));
  } else if (value.is_none() || !value.is_defined()) {
    out.append(value.is_none() ? "None" : "Undefined");
  } else {
    value.reject("something to print");
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  Text write(const Value& value) && {
    add(value, 0);
    return std::move(out_);
  }

 private:
  void add(const Value& value, int level) {
    if (const Text* text = value.if_text()) return add_string(*text);
    if (const List* list = value.if_list()) {
      return add_all(list->items, "[", "]", level,
                     [&](const Value& item) { add(item, level + 1); });
    }
    if (const Dict* dict = value.if_dict()) return add_object(dict->entries, level);
    if (value.is_none()) return out_.append("null");
    if (value.is_bool()) return out_.append(value.is_true() ? "true" : "false");
    if (!value.is_number()) value.reject("a value for JSON");
    if (std::isfinite(value.number())) return append_repr(out_, value);
    out_.append(std::isnan(value.number()) ? "NaN" : value.number() > 0 ? "Infinity" : "-Infinity");
  }

  void add_object(Entries entries, int level) {
    if (style_.sorts_keys) {
      std::stable_sort(entries.begin(), entries.end(),
                       [](const auto& a, const auto& b) { return a.first < b.first; });
    }
    add_all(entries, "{", "}", level, [&](const auto& entry) {
      if (entry.first.depth() > 0) entry.first.reject("a key for JSON");
      add_string(entry.first.if_text() != nullptr ? entry.first.text() : as_json(entry.first));
      out_.append(style_.key_separator);
      add(entry.second, level + 1);
    });
  }

  template <class Members, class Add>
  void add_all(const Members& members, const char* open, const char* close, int level,
               const Add& add_one) {
    out_.append(open);
    for (const auto& member : members) {
      if (&member != &members.front()) out_.append(style_.item_separator);
      break_line(level + 1);
      add_one(member);
    }
    if (!members.empty()) break_line(level);
    out_.append(close);
  }

  void break_line(int level) {
    if (!style_.indent) return;
    out_.append("\n");
    for (int i = 0; i < level; ++i) out_.append(*style_.indent);
  }

  void add_string(const Text& text) {
    out_.append("\"");
    out_.append(text.rewritten([&](char32_t code, std::string& bytes) {
      if (append_escape(code, U"\"\\\n\r\t\b\f", "\"\\nrtbf", bytes)) return;
      if (code >= ' ' && (code < 0x7F || !style_.is_ascii)) return utf8::append(bytes, code);
      const auto number = static_cast<uint32_t>(code);
      bytes += code < 0x10000 ? fmt::format("\\u{:04x}", number)
                              : fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (number >> 10),
                                            0xDC00 + (number & 0x3FF));
    }));
    out_.append("\"");
  }

  const JsonStyle& style_;
  Text out_;
};

}  // namespace

Text printed(const Value& value) {
  if (const Text* text = value.if_text()) return *text;
  Text out;
  if (value.is_defined()) append_repr(out, value);
  return out;
}

Text as_json(const Value& value, const JsonStyle& style) { return JsonWriter(style).write(value); }

}  // namespace lockstep::jinja
