#include "data/jinja/text.hpp"

#include <algorithm>
#include <cstring>

#include "data/jinja/limits.hpp"
#include "data/text/utf8.hpp"

namespace lockstep::jinja {

void Text::append(std::string_view bytes, const Origin& origin) {
  if (bytes.empty()) return;
  if (size() + bytes.size() + spans_.size() * sizeof(Span) > kMaxValueBytes) {
    fail<Fault>("it makes a text of over {} MiB", kMaxValueBytes >> 20);
  }
  if (spans_.empty() || spans_.back().origin != origin) spans_.push_back({size(), size(), origin});
  bytes_ += bytes;
  spans_.back().end = size();
}

void Text::append(const Text& other, size_t begin, size_t end) {
  auto span = std::ranges::upper_bound(other.spans_, begin, {}, &Span::end);
  for (; begin < end && span != other.spans_.end(); ++span) {
    const size_t stop = std::min(end, span->end);
    append(std::string_view(other.bytes_).substr(begin, stop - begin), span->origin);
    begin = stop;
  }
}

Text Text::slice(size_t begin, size_t end) const {
  Text part;
  part.append(*this, begin, end);
  return part;
}

Text Text::rewritten(const std::function<void(char32_t, std::string&)>& rewrite) const {
  Text result;
  for (const Span& span : spans_) {
    std::string bytes;
    for (auto rest = std::string_view(bytes_).substr(span.begin, span.end - span.begin);
         !rest.empty();) {
      rewrite(utf8::take(rest).value_or(utf8::kReplacement), bytes);
    }
    result.append(bytes, span.origin);
  }
  return result;
}

std::vector<size_t> Text::character_starts() const {
  std::vector<size_t> starts{0};
  for (std::string_view rest = bytes_; !rest.empty();) {
    utf8::take(rest);
    starts.push_back(size() - rest.size());
  }
  return starts;
}

size_t Text::find(std::string_view part, size_t from) const {
  if (from > size()) return std::string::npos;
  const void* found = memmem(bytes_.data() + from, size() - from, part.data(), part.size());
  return found == nullptr ? std::string::npos : static_cast<const char*>(found) - bytes_.data();
}

bool is_space(char32_t code) {
  return utf8::is_white_space(code) || (code >= 0x1C && code <= 0x1F);
}

}  // namespace lockstep::jinja
