// Throwing with a formatted message. Shapes, types and devices format as themselves.
#pragma once

#include <fmt/core.h>

#include "lockstep/runtime/device.hpp"
#include "lockstep/runtime/dtype.hpp"
#include "lockstep/runtime/error.hpp"
#include "lockstep/runtime/shape.hpp"

namespace lockstep {

template <class Thrown = Error, class... Args>
[[noreturn, gnu::cold]] void fail(fmt::format_string<const Args&...> format, const Args&... args) {
  throw Thrown(fmt::vformat(format, fmt::make_format_args(args...)));
}

template <class T>
struct FormatWithToString : fmt::formatter<fmt::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    const std::string text = to_string(value);
    return fmt::formatter<fmt::string_view>::format(text, context);
  }
};

}  // namespace lockstep

template <>
struct fmt::formatter<lockstep::Shape> : lockstep::FormatWithToString<lockstep::Shape> {};
template <>
struct fmt::formatter<lockstep::DType> : lockstep::FormatWithToString<lockstep::DType> {};
template <>
struct fmt::formatter<lockstep::Device> : lockstep::FormatWithToString<lockstep::Device> {};
