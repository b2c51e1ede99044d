#include "apps/text/chat_format_type.hpp"

#include <algorithm>
#include <cctype>

#include "runtime/fail.hpp"
#include "runtime/io/json.hpp"

namespace lockstep::apps {

ValueType chat_argument_type() {
  return {"NAME=VALUE", [](const std::string& item, const std::string&) {
            const std::string name = item.substr(0, item.find('='));
            const auto is_name_part = [](unsigned char c) {
              return std::isalnum(c) != 0 || c == '_';
            };
            const bool is_right =
                !name.empty() && name != item && std::ranges::all_of(name, is_name_part);
            return is_right ? std::optional(item) : std::nullopt;
          }};
}

std::string chat_arguments_json(const std::vector<std::string>& items) {
  std::string members;
  for (const std::string& item : items) {
    const size_t equals = item.find('=');
    if (equals == std::string::npos) continue;  // none
    std::string value = item.substr(equals + 1);
    if (value == "True" || value == "False") value[0] = value == "True" ? 't' : 'f';
    if (!nlohmann::json::accept(value)) {
      value = nlohmann::json(value).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    }
    members +=
        fmt::format("{}\"{}\": {}", members.empty() ? "" : ", ", item.substr(0, equals), value);
  }
  return "{" + members + "}";
}

}  // namespace lockstep::apps
