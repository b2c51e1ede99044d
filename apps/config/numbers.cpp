#include "apps/config/numbers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace lockstep::apps {
namespace {

template <class T>
std::optional<T> parse_whole(std::string text) {
  if (text.starts_with('_')) return std::nullopt;
  std::erase(text, '_');
  if (text.starts_with('+') && !text.starts_with("+-")) text.erase(0, 1);
  T value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

}  // namespace

std::optional<double> parse_number(const std::string& text) {
  const auto value = parse_whole<double>(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::optional<int64_t> parse_integer(const std::string& text) {
  if (const auto value = parse_whole<int64_t>(text)) return value;
  constexpr double kFirstInexact = 0x1p53;
  const auto value = parse_number(text);
  if (!value || *value != std::floor(*value) || std::abs(*value) >= kFirstInexact) return {};
  return static_cast<int64_t>(*value);
}

std::string spell_number(double value) {
  std::string text = fmt::format("{}", value);
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

double rounded_up(double product) { return std::ceil(product * (1 - 1e-14)); }

}  // namespace lockstep::apps
