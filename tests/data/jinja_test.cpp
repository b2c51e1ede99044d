// The cases come from scripts/fixtures/jinja_cases.py.
#include <random>

#include "data/chat/conversation.hpp"
#include "data/jinja/template.hpp"
#include "data/text/utf8.hpp"
#include "runtime/io/json.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"

namespace lockstep::testing::jinja_test {
namespace {

const nlohmann::json& fixture() {
  static const nlohmann::json document =
      parse_json(read_whole_file(source_dir() / "tests/fixtures/jinja.json"), "jinja.json");
  return document;
}

jinja::Text render(const std::string& source) {
  static const jinja::Variables variables =
      read_chat_arguments(fixture().at("variables").get<std::string>(), "variables");
  return jinja::Template(source, "t.jinja", "Mend it.")
      .render(variables, std::chrono::year(2026) / 2 / 3);
}

std::string repeated(const std::string& text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

TEST_CASE("templates print what they do in transformers") {
  for (const nlohmann::json& each : fixture().at("cases")) {
    INFO(each.at(0));
    CHECK(render(each.at(0)).bytes() == each.at(1).get<std::string>());
  }
  CHECK(render("{{ strftime_now('%d %b %Y, %A') }}").bytes() == "03 Feb 2026, Tuesday");
}

TEST_CASE("data stays data through whatever a template does to it") {
  const jinja::Text text = render(
      "{% macro m(x) %}<{{ x }}>{% endmacro %}{{ m(s.strip().split(',')[0] | upper) | replace('L', "
      "'_') }}"
      "{{ people[0] | tojson }}{{ ('[' ~ s)[:4][::-1] }}");
  std::string data;
  for (const auto& [begin, end, origin] : text.spans()) {
    if (origin.is_data) data += text.bytes().substr(begin, end - begin) + "|";
  }
  CHECK(text.bytes() == R"(<HÉ__O>{"name": "bo", "age": 7}H  [)");
  CHECK(data == "HÉ|O|name|bo|age|H  |");
}

TEST_CASE("a fault is refused with its line and a remedy") {
  const std::pair<std::string, std::string> cases[] = {
      {"{% if 1 %}", "this tag has no endif"},
      {"{{ 1 + }}", "a value belongs before the end of the tag"},
      {"{{ 'a }}", "a string has no end"},
      {"{% include 'other' %}", "\"include\" is unknown"},
      {"{% break %}", "outside a loop"},
      {"{{ a.b.c }}", "\"a\" is undefined"},
      {"{{ n.append(1) }}", "\"append\" is undefined"},
      {"{{ s.__class__.x }}", "\"__class__\" is undefined"},
      {"{{ 1 | wobble }}", "no filter \"wobble\""},
      {"{{ 'a' + 1 }}", "needs a string where it has an integer"},
      {"{{ 1 // 0 }}", "divides by zero"},
      {"{{ 9 ** 99 }}", "over 64 bits"},
      {"{{ range(100001) }}", "over 100000 items"},
      {"{{ " + repeated("(", 5000) + " }}", "nests more than"},
      {"{{ 1" + repeated("+1", 5000) + " }}", "nests more than"},
      {repeated("{% if 1 %}", 5000), "nests more than"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests more than"},
      {"{% set x = namespace(a=0) %}{% for i in range(999) %}{% set x.a = [x.a] %}{% endfor %}",
       "nests lists"},
      {"{% set x = namespace(a=s) %}{% for i in range(99) %}{% set x.a = [x.a, x.a] %}{% endfor %}",
       "list of over"},
      {"{% set x = namespace(a='a') %}{% for i in range(99) %}{% set x.a = x.a + x.a %}{% endfor "
       "%}",
       "text of over"},
      {"{% set r = range(9999) %}{% for i in r %}{{ r | length }}{{ i in r }}{{ r[1:] | first }}{% "
       "endfor %}",
       "steps"}};
  for (const auto& [source, message] : cases) {
    CHECK_THROWS_WITH(render("\n\n" + source),
                      mentions("t.jinja, line 3: ") && mentions(message) && mentions("Mend it."));
  }
  CHECK_THROWS_WITH(render("\n{{ raise_exception('Roles must alternate') }}"),
                    mentions("line 2") && mentions("Roles must alternate"));
  CHECK_THROWS_WITH(render(std::string(2 << 20, 'a')), mentions("bytes"));
}

TEST_CASE("a mangled template prints whole characters or is refused") {
  const nlohmann::json& cases = fixture().at("cases");
  const std::string pieces[] = {
      "{{",   "}}",    "{%", "%}", "{#", "-", "(", ")", "[",
      "]",    "'",     "\\", "|",  ".",  ",", ":", "*", "=",
      " is ", " not ", "\n", "é",  "s",  "d", "n", "0", "-9223372036854775807"};
  std::mt19937 random(3);
  int printed = 0;
  int refused = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    std::string source = cases.at(random() % cases.size()).at(0);
    for (size_t edits = 1 + random() % 3; edits > 0 && !source.empty(); --edits) {
      const std::string other = cases.at(random() % cases.size()).at(0);
      const std::string insert = random() % 2 == 0 ? pieces[random() % std::size(pieces)]
                                                   : other.substr(random() % other.size(), 12);
      const size_t at = random() % source.size();
      source.replace(at, random() % 4, insert);
    }
    try {
      const jinja::Text text = render(utf8::repaired(source));
      ++printed;
      if (utf8::repaired(text.bytes()) != text.bytes()) FAIL(source);
    } catch (const InputError& error) {
      ++refused;
      if (std::string_view(error.what()).find(", line ") == std::string_view::npos) FAIL(source);
    }
  }
  CHECK(printed > 1000);
  CHECK(refused > 1000);
}

}  // namespace
}  // namespace lockstep::testing::jinja_test
