#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

/// A regular expression as tokenizer.json spells them, in Oniguruma's dialect, run by PCRE2.
class Pattern {
 public:
  /// Throws InputError for what the two dialects read differently, and if it can match nothing.
  explicit Pattern(const std::string& source);
  static Pattern literal(std::string_view text);

  /// Holds the memory of searches. Each thread needs its own.
  class Searcher {
   public:
    explicit Searcher(const Pattern& pattern);
    /// The first match from byte `from` on. The text must be valid UTF-8.
    std::optional<std::string_view> find(std::string_view text, size_t from) const;

   private:
    struct State;
    std::shared_ptr<State> state_;
  };

 private:
  struct Code;
  std::shared_ptr<const Code> code_;
};

}  // namespace lockstep
