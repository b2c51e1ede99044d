#pragma once

#include <memory>
#include <optional>
#include <string>

namespace lockstep::apps {

/// A regular expression as Perl and Python spell them, run by PCRE2.
class Regex {
 public:
  /// Throws InputError.
  explicit Regex(const std::string& source);

  /// Of the first match: its first group if that took part, and else all of it.
  std::optional<std::string> find(const std::string& text) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace lockstep::apps
