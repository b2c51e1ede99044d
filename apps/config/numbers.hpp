// Numbers as people type them in configs and on the command line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace lockstep::apps {

/// Also "3e-4", "+1", ".5" and "1_000". Infinity and NaN are no numbers.
std::optional<double> parse_number(const std::string& text);
/// Also "1e3" and "1000.0", where that is exact.
std::optional<int64_t> parse_integer(const std::string& text);

/// The shortest text that reads back to the same bits, in a form that every YAML reader takes for
/// a floating-point number.
std::string spell_number(double value);

/// As ceil(), but a product such as 0.07 × 100, which binary fractions leave just above 7, gives 7.
double rounded_up(double product);

}  // namespace lockstep::apps
