#include "data/chat/format_template.hpp"

#include <algorithm>

#include "data/jinja/printing.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

/// Each {NAME} stands for an expression.
constexpr std::string_view kFormatTemplate = R"jinja({%- macro words(content) -%}
  {%- if content is string -%}{{ content }}
  {%- elif content -%}{%- for part in content -%}{{ part.text }}{%- endfor -%}
  {%- endif -%}
{%- endmacro -%}
{%- macro tool_list(text) -%}
  {{ text }}{{ '\n' if text }}{{ '<tools>\n' }}
  {%- for tool in tools -%}{{ tool | tojson }}{{ '\n' }}{%- endfor -%}
  {{ '</tools>' }}
{%- endmacro -%}
{%- macro body(message) -%}
  {%- set text = words(message.content) -%}
  {%- set thought = message.reasoning_content or message.thinking -%}
  {%- if thought -%}{{ '<think>\n' }}{{ thought }}{{ '\n</think>\n\n' }}{%- endif -%}
  {{ text }}
  {%- for call in message.tool_calls or [] -%}
    {%- set function = call.function or call -%}
    {{ '\n' if text or not loop.first }}{{ '<tool_call>\n{"name": ' }}{{ function.name | tojson }}
    {{- ', "arguments": ' }}
    {%- if not function.arguments -%}{{ '{}' }}
    {%- elif function.arguments is string -%}{{ function.arguments }}
    {%- else -%}{{ function.arguments | tojson }}
    {%- endif -%}
    {{ '}\n</tool_call>' }}
  {%- endfor -%}
{%- endmacro -%}
{%- set speakers = ['system', 'developer', 'user', 'assistant'] -%}
{%- set has_system = messages and messages[0].role in ['system', 'developer'] -%}
{{ {START} }}
{%- if tools and not has_system -%}
  {{ {SYSTEM_HEADER} }}{{ tool_list('') }}{{ {ENDING} }}
{%- elif not has_system -%}
  {{ {DEFAULT_SYSTEM} }}
{%- endif -%}
{%- for message in messages -%}
  {%- if message.role == 'assistant' -%}
    {{ {ASSISTANT_HEADER} }}
    {%- generation -%}{{ body(message){TRIM} }}{{ {ANSWER_ENDING} }}{%- endgeneration -%}
    {%- if {AFTER_LAST_ANSWER} or add_generation_prompt or not loop.last -%}{{ {AFTER_ANSWER} }}{%- endif -%}
  {%- elif message.role in speakers -%}
    {{ {USER_HEADER} if message.role == 'user' else {SYSTEM_HEADER} }}
    {{- (tool_list(body(message)) if tools and has_system and loop.first else body(message)){TRIM} }}
    {{- {ENDING} }}
  {%- else -%}
    {{ {USER_HEADER} if loop.first or messages[loop.index0 - 1].role in speakers else '\n' }}
    {{- '<tool_response>\n' }}{{ words(message.content) }}{{ '\n</tool_response>' }}
    {%- if loop.last or messages[loop.index0 + 1].role in speakers -%}{{ {ENDING} }}{%- endif -%}
  {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}{{ {ASSISTANT_HEADER} }}{%- endif -%}
)jinja";

/// JSON's strings are Jinja's too.
std::string literal_of(std::string_view text) { return as_json(jinja::text_value(text)).bytes(); }

std::string expression_of(std::string_view markup) {
  constexpr std::string_view kEnd = "{end}";
  std::string expression = "(";
  for (size_t at = markup.find(kEnd); at != std::string_view::npos; at = markup.find(kEnd)) {
    expression += literal_of(markup.substr(0, at)) + " ~ eos_token ~ ";
    markup.remove_prefix(at + kEnd.size());
  }
  return expression + literal_of(markup) + ")";
}

std::string expression_of(const jinja::Value& value) {
  if (value.is_none()) return "none";
  if (value.if_list() == nullptr && value.if_dict() == nullptr) return as_json(value).bytes();
  std::string items;
  for (const jinja::Value& item : value.items()) {
    items += (items.empty() ? "" : ", ") + expression_of(item);
    if (value.if_dict() != nullptr) items += ": " + expression_of(*value.if_dict()->find(item));
  }
  return value.if_dict() != nullptr ? "{" + items + " }" : "[" + items + "]";
}

}  // namespace

std::string template_of(const ChatFormat& format) {
  const auto markup = [](const std::string& text) { return expression_of(std::string_view(text)); };
  const std::pair<std::string_view, std::string> parts[] = {
      {"{START}", markup(format.start)},
      {"{SYSTEM_HEADER}", markup(format.system_header)},
      {"{USER_HEADER}", markup(format.user_header)},
      {"{ASSISTANT_HEADER}", markup(format.assistant_header)},
      {"{ENDING}", markup(format.ending)},
      {"{ANSWER_ENDING}", markup(format.answer_ending)},
      {"{AFTER_ANSWER}", markup(format.after_answer)},
      {"{AFTER_LAST_ANSWER}", format.after_last_answer ? "true" : "false"},
      {"{TRIM}", format.trims_content ? " | trim" : ""},
      {"{DEFAULT_SYSTEM}",
       format.default_system
           ? fmt::format("{} ~ {} ~ {}", markup(format.system_header),
                         literal_of(*format.default_system), markup(format.ending))
           : "''"}};
  std::string source;
  for (std::string_view rest = kFormatTemplate; !rest.empty();) {
    const auto* part =
        std::ranges::find_if(parts, [&](const auto& each) { return rest.starts_with(each.first); });
    source += part != std::end(parts) ? std::string_view(part->second) : rest.substr(0, 1);
    rest.remove_prefix(part != std::end(parts) ? part->first.size() : 1);
  }
  return source;
}

std::string template_defaults(const jinja::Variables& variables) {
  std::string source;
  for (const auto& [name, value] : variables) {
    // Each line ends in a line break that is trimmed, so that the template's own first one stays.
    source += fmt::format("{{% if {0} is not defined %}}{{% set {0} = {1} %}}{{% endif %}}\n", name,
                          expression_of(value));
  }
  return source;
}

}  // namespace lockstep
