#include "data/jinja/functions.hpp"

#include <ctime>

#include "data/jinja/operators.hpp"
#include "data/jinja/printing.hpp"

namespace lockstep::jinja {
namespace {

Value range(const Arguments& given) {
  const bool has_start = given.positional.size() > 1;
  const int64_t stop = given.get(has_start ? 1 : 0).integer();
  const int64_t step = given.get(2, {}, int64_t{1}).integer();
  if (step == 0) fail<Fault>("a range has the step 0");
  Items items;
  for (int64_t at = has_start ? given.get(0).integer() : 0; step > 0 ? at < stop : at > stop;) {
    if (std::ssize(items) == kMaxRange) fail<Fault>("a range has over {} items", kMaxRange);
    items.emplace_back(at);
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return items;
}

Entries entries_given(const Arguments& given) {
  const Value first = given.get(0);
  Entries entries = first.if_dict() != nullptr ? first.if_dict()->entries : Entries();
  const auto add = [&](const Value& key, const Value& value) {
    given.budget.spend(std::ssize(entries));
    set_entry(entries, key, value);
  };
  for (const Value& pair : first.if_dict() != nullptr ? Items() : first.items()) {
    add(item_of(pair, int64_t{0}), item_of(pair, int64_t{1}));
  }
  for (const auto& [name, value] : given.named) add(text_value(name), value);
  return entries;
}

/// At midnight, and in English whatever the locale.
Value date_text(std::chrono::year_month_day date, const std::string& format) {
  constexpr size_t kMaxBytes = 1024;
  const std::time_t seconds =
      std::chrono::sys_seconds(std::chrono::sys_days(date)).time_since_epoch().count();
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
  std::string text(kMaxBytes, ' ');
  text.resize(strftime_l(text.data(), text.size(), format.c_str(), &parts, plain));
  if (text.empty() && !format.empty()) fail<Fault>("a date has over {} bytes", kMaxBytes);
  return text_value(text);
}

Value loop_attribute(const Items& items, int64_t index, const std::string& name) {
  const int64_t count = std::ssize(items);
  if (name == "index0" || name == "index") return name == "index" ? index + 1 : index;
  if (name == "revindex0" || name == "revindex")
    return count - index - (name == "revindex" ? 0 : 1);
  if (name == "first" || name == "last") return index == (name == "first" ? 0 : count - 1);
  if (name == "length") return count;
  if (name == "previtem" && index > 0) return items[index - 1];
  if (name == "nextitem" && index + 1 < count) return items[index + 1];
  if (name != "cycle") return Undefined{"loop." + name};
  return Object{[index](const Arguments& given) {
    return given.get(index % std::max<size_t>(given.positional.size(), 1));
  }};
}

}  // namespace

Variables global_functions(std::deque<Variables>& namespaces, std::chrono::year_month_day today) {
  const auto make_namespace = [&](const Arguments& given) -> Value {
    given.budget.spend(4);
    Variables& names = namespaces.emplace_back();
    for (const auto& [key, value] : entries_given(given)) names[key.text().bytes()] = value;
    return &names;
  };
  const auto raise = [](const Arguments& given) -> Value {
    fail<Refusal>("it refuses this chat, and says {:?}",
                  printed(given.get(0, "message")).bytes().substr(0, 300));
  };
  return {{"range", Object{range}},
          {"dict", Object{[](const Arguments& given) { return Value(entries_given(given)); }}},
          {"namespace", Object{make_namespace}},
          {"raise_exception", Object{raise}},
          {"strftime_now", Object{[today](const Arguments& given) {
             return date_text(today, given.get(0, "format").text().bytes());
           }}}};
}

Value loop_variable(const Value& items, int64_t index) {
  Object loop{.attribute = [=](const std::string& name) {
    return loop_attribute(items.if_list()->items, index, name);
  }};
  loop.extent.include(items);
  return loop;
}

}  // namespace lockstep::jinja
