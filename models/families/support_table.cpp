#include "models/families/support_table.hpp"

#include "models/families/family.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

std::string support_table() {
  std::string table =
      "| `model_type` | What sets it apart | Published models checked |\n|---|---|---|\n";
  for (const auto& [type, family] : all_families()) {
    table +=
        fmt::format("| `{}`{} | {} | {} |\n", type,
                    family.wrapper ? fmt::format(", also inside `{}`", family.wrapper->type) : "",
                    family.summary, family.checked_on.empty() ? "none" : family.checked_on);
  }
  return table;
}

}  // namespace lockstep
