#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::jinja {

/// Where a piece of text came from.
struct Origin {
  /// The message that holds it, or that the template was working on when it wrote it; -1 for none.
  int32_t message = -1;
  bool is_data = false;       // from the chat, and not from the template
  bool is_generated = false;  // printed inside {% generation %}

  bool operator==(const Origin&) const = default;
};

/// UTF-8 text that knows the origin of each of its spans.
class Text {
 public:
  struct Span {
    size_t begin;
    size_t end;
    Origin origin;
  };

  Text() = default;
  explicit Text(std::string_view bytes, const Origin& origin = {}) { append(bytes, origin); }

  const std::string& bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  /// They cover the text, and none is empty.
  const std::vector<Span>& spans() const { return spans_; }

  void append(std::string_view bytes, const Origin& origin = {});
  /// The bytes of `other` from `begin` up to `end`.
  void append(const Text& other, size_t begin = 0, size_t end = SIZE_MAX);
  Text slice(size_t begin, size_t end = SIZE_MAX) const;
  /// `rewrite` appends what each character becomes.
  Text rewritten(const std::function<void(char32_t, std::string&)>& rewrite) const;
  /// Where each character starts, and then the size.
  std::vector<size_t> character_starts() const;
  /// In linear time.
  size_t find(std::string_view part, size_t from = 0) const;

 private:
  std::string bytes_;
  std::vector<Span> spans_;
};

/// What Python strips and splits at.
bool is_space(char32_t code);

}  // namespace lockstep::jinja
