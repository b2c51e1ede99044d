#include <algorithm>
#include <cctype>
#include <cmath>

#include "apps/config/numbers.hpp"
#include "apps/settings/settings.hpp"
#include "runtime/portable_math.hpp"

namespace lockstep::apps {
namespace {

// "768MiB", "1.5 GB" or "2g". A lone letter is binary, as in container limits.
std::optional<int64_t> parse_size(std::string text) {
  std::erase(text, ' ');
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  const std::string prefixes = "kmgt";
  const size_t unit = text.find_first_of(prefixes);
  if (unit == std::string::npos) return {};
  const std::string suffix = text.substr(unit + 1);
  const std::optional<double> number = parse_number(text.substr(0, unit));
  if (!number || !(suffix.empty() || suffix == "i" || suffix == "ib" || suffix == "b")) return {};
  const double bytes =
      *number * portable::pow(suffix == "b" ? 1000.0 : 1024.0, prefixes.find(text[unit]) + 1.0);
  return bytes >= 1 && bytes < 0x1p60 ? std::optional(static_cast<int64_t>(bytes)) : std::nullopt;
}

const ValueType size_type{"a size such as 768MiB or 2GB", [](const std::string& item, const auto&) {
                            return parse_size(item) ? std::optional(item) : std::nullopt;
                          }};

const RegisterKeys budget_keys{
    {"memory_budget", KeyKind::layout, ValueType::one_of({"none"}) | size_type, "none",
     "The most memory for each rank: the process's on the CPU, or the GPU's. It chooses recompute "
     "and the zero keys that are left unset."},
};

}  // namespace

std::optional<MemoryBudget> read_budget(const Config& config) {
  if (config.is("memory_budget", "none")) return {};
  return MemoryBudget{.bytes = *parse_size(config.text("memory_budget")),
                      .stage = !config.is_set("zero.stage"),
                      .offload_optimizer = !config.is_set("zero.offload_optimizer"),
                      .offload_params = !config.is_set("zero.offload_params"),
                      .offload_gradients = !config.is_set("zero.offload_gradients"),
                      .recompute = !config.is_set("recompute"),
                      .offload_activations = !config.is_set("zero.offload_activations")};
}

void resolve_layout(Config& config, const Layout& chosen, const MemoryBudget& budget) {
  config.resolve("zero.stage", std::to_string(chosen.stage));
  config.resolve("zero.offload_optimizer", spell(chosen.offload_optimizer));
  config.resolve("zero.offload_params", spell(chosen.offload_params));
  config.resolve("zero.offload_gradients", spell(chosen.offload_gradients));
  config.resolve("zero.offload_activations", spell(chosen.offload_activations));
  if (budget.recompute && chosen.recompute.blocks != 0) {
    const bool all = chosen.recompute.blocks == Recompute::kAllBlocks;
    config.resolve("recompute", all ? "blocks" : std::to_string(chosen.recompute.blocks));
  }
}

}  // namespace lockstep::apps
