#include "data/jinja/methods.hpp"

#include <algorithm>
#include <set>

#include "data/jinja/printing.hpp"
#include "data/text/utf8.hpp"

namespace lockstep::jinja {
namespace {

using Method = Value (*)(const Value& subject, const Arguments& arguments);
using Methods = std::map<std::string_view, Method>;
constexpr size_t kNowhere = std::string::npos;

Value stripped(const Text& text, const Arguments& arguments, bool at_start, bool at_end) {
  const Value given = arguments.get(0, "chars", nullptr);
  std::set<char32_t> characters;
  if (!given.is_none()) {
    for (std::string_view rest = given.text().bytes(); !rest.empty();)
      characters.insert(utf8::take(rest).value_or(0));
  }
  const std::string_view bytes = text.bytes();
  const auto goes = [&](std::string_view& rest) {
    const char32_t code = utf8::take(rest).value_or(utf8::kReplacement);
    return given.is_none() ? is_space(code) : characters.contains(code);
  };
  size_t begin = 0;
  size_t end = bytes.size();
  for (std::string_view rest = bytes; at_start && !rest.empty() && goes(rest);)
    begin = bytes.size() - rest.size();
  while (at_end && end > begin) {
    size_t last = end - 1;
    while (last > begin && (bytes[last] & 0xC0) == 0x80) --last;
    if (std::string_view rest = bytes.substr(last); !goes(rest)) break;
    end = last;
  }
  return text.slice(begin, end);
}

Value split_at_spaces(const Text& text, int64_t most, Budget& budget) {
  Items parts;
  std::string_view rest = utf8::without_leading(text.bytes(), is_space);
  for (; !rest.empty(); rest = utf8::without_leading(rest, is_space)) {
    budget.spend(1);
    const size_t begin = text.size() - rest.size();
    rest = std::ssize(parts) == most
               ? std::string_view()
               : utf8::without_leading(rest, [](char32_t code) { return !is_space(code); });
    parts.emplace_back(text.slice(begin, text.size() - rest.size()));
  }
  return parts;
}

Value split(const Text& text, const Arguments& arguments, bool from_end) {
  const Value separator = arguments.get(0, "sep", nullptr);
  const int64_t most = arguments.get(1, "maxsplit", int64_t{-1}).integer();
  if (separator.is_none() && (!from_end || most < 0))
    return split_at_spaces(text, most, arguments.budget);
  const std::string& bytes = separator.text().bytes();
  if (bytes.empty()) fail<Fault>("it splits at an empty string");
  std::vector<size_t> cuts;
  for (size_t at = text.find(bytes); at != kNowhere; at = text.find(bytes, at + bytes.size())) {
    arguments.budget.spend(1);
    cuts.push_back(at);
  }
  if (most >= 0 && most < std::ssize(cuts)) {
    cuts.erase(from_end ? cuts.begin() : cuts.begin() + most,
               from_end ? cuts.end() - most : cuts.end());
  }
  Items parts;
  size_t done = 0;
  for (const size_t cut : cuts) {
    parts.emplace_back(text.slice(done, cut));
    done = cut + bytes.size();
  }
  parts.emplace_back(text.slice(done));
  return parts;
}

Value joined_by(const Text& separator, const Items& parts) {
  Text text;
  for (const Value& part : parts) {
    if (&part != &parts.front()) text.append(separator);
    text.append(part.text());
  }
  return text;
}

Value replaced(const Value& subject, const Arguments& arguments) {
  const Arguments where{
      {arguments.get(0, "old"), arguments.get(2, "count", int64_t{-1})}, {}, arguments.budget};
  return joined_by(arguments.get(1, "new").text(), split(subject.text(), where, false).items());
}

Value has_edge(const Value& subject, const Arguments& arguments, bool at_start) {
  if (arguments.get(1).is_defined()) fail<Fault>("startswith and endswith take no position here");
  const Value given = arguments.get(0);
  arguments.budget.spend(static_cast<int64_t>(given.weight() / 16));
  const std::string& bytes = subject.text().bytes();
  return std::ranges::any_of(given.if_list() != nullptr ? given.items() : Items{given},
                             [&](const Value& edge) {
                               return at_start ? bytes.starts_with(edge.text().bytes())
                                               : bytes.ends_with(edge.text().bytes());
                             });
}

/// `raises` sees whether the character is the first, and whether a letter precedes it.
Value with_case(const Value& subject, bool (*raises)(bool is_first, bool follows_letter)) {
  bool is_first = true;
  bool follows_letter = false;
  return subject.text().rewritten([&](char32_t character, std::string& bytes) {
    const auto code = static_cast<utf8proc_int32_t>(character);
    const bool is_raised = raises(is_first, follows_letter);
    is_first = false;
    follows_letter = utf8proc_islower(code) != 0 || utf8proc_isupper(code) != 0;
    if (character == U'ß') {
      bytes += is_raised ? "SS" : "ß";
    } else {
      utf8::append(bytes, is_raised ? utf8proc_toupper(code) : utf8proc_tolower(code));
    }
  });
}

Value position_of(const Value& subject, const Arguments& arguments) {
  const size_t at = subject.text().find(arguments.get(0).text().bytes());
  if (arguments.positional.size() != 1) fail<Fault>("find takes one argument here");
  return at == kNowhere ? int64_t{-1}
                        : std::ssize(subject.text().slice(0, at).character_starts()) - 1;
}

/// Only `{}` is a field.
Value formatted(const Value& subject, const Arguments& arguments) {
  const Items parts =
      split(subject.text(), {{text_value("{}")}, {}, arguments.budget}, false).items();
  Text text;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].text().bytes().find_first_of("{}") != kNowhere ||
        i > arguments.positional.size()) {
      fail<Fault>("format takes only plain fields here, each with an argument");
    }
    if (i > 0) text.append(printed(arguments.positional[i - 1]));
    text.append(parts[i].text());
  }
  return text;
}

const Methods& text_methods() {
  using Self = const Value&;
  using Given = const Arguments&;
  static const Methods methods{
      {"strip", [](Self text, Given given) { return stripped(text.text(), given, true, true); }},
      {"lstrip", [](Self text, Given given) { return stripped(text.text(), given, true, false); }},
      {"rstrip", [](Self text, Given given) { return stripped(text.text(), given, false, true); }},
      {"split", [](Self text, Given given) { return split(text.text(), given, false); }},
      {"rsplit", [](Self text, Given given) { return split(text.text(), given, true); }},
      {"startswith", [](Self text, Given given) { return has_edge(text, given, true); }},
      {"endswith", [](Self text, Given given) { return has_edge(text, given, false); }},
      {"upper", [](Self text, Given) { return with_case(text, [](bool, bool) { return true; }); }},
      {"lower", [](Self text, Given) { return with_case(text, [](bool, bool) { return false; }); }},
      {"capitalize",
       [](Self text, Given) {
         return with_case(text, [](bool is_first, bool) { return is_first; });
       }},
      {"title", [](Self text,
                   Given) { return with_case(text, [](bool, bool follows) { return !follows; }); }},
      {"join",
       [](Self text, Given given) {
         given.budget.spend(given.get(0).cost());
         return joined_by(text.text(), given.get(0).items());
       }},
      {"count",
       [](Self text, Given given) {
         return Value(std::ssize(split(text.text(), given, false).items()) - 1);
       }},
      {"replace", replaced},
      {"find", position_of},
      {"format", formatted}};
  return methods;
}

template <class Pick>
Value from_entries(const Value& dict, const Pick& pick) {
  Items items;
  for (const auto& [key, value] : dict.if_dict()->entries) items.push_back(pick(key, value));
  return items;
}

const Methods& dict_methods() {
  using Self = const Value&;
  using Given = const Arguments&;
  static const Methods methods{
      {"keys", [](Self dict, Given) { return Value(dict.items()); }},
      {"values",
       [](Self dict, Given) { return from_entries(dict, [](Self, Self value) { return value; }); }},
      {"items",
       [](Self dict, Given) {
         return from_entries(dict, [](Self key, Self value) {
           return Value(Items{key, value}, ListKind::tuple);
         });
       }},
      {"get", [](Self dict, Given given) {
         const Value* found = dict.if_dict()->find(given.get(0));
         return found != nullptr ? *found : given.get(1, {}, nullptr);
       }}};
  return methods;
}

Method find_method(const Value& subject, const std::string& name) {
  if (subject.if_text() == nullptr && subject.if_dict() == nullptr) return nullptr;
  const Methods& methods = subject.if_text() != nullptr ? text_methods() : dict_methods();
  const auto found = methods.find(name);
  return found != methods.end() ? found->second : nullptr;
}

}  // namespace

std::optional<Value> method_of(const Value& subject, const std::string& name) {
  const Method method = find_method(subject, name);
  if (method == nullptr) return std::nullopt;
  Object bound{.call = [=](const Arguments& arguments) {
    arguments.budget.spend(subject.cost());
    return method(subject, arguments);
  }};
  bound.extent.include(subject);
  return bound;
}

Value call_method(const Value& subject, const std::string& name, const Arguments& arguments) {
  const Method method = find_method(subject, name);
  if (method == nullptr) subject.reject("something with the method " + name);
  return method(subject, arguments);
}

}  // namespace lockstep::jinja
