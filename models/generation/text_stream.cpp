#include "models/generation/text_stream.hpp"

#include <algorithm>
#include <utility>

#include "data/tokenizers/bpe.hpp"

namespace lockstep::generation {

std::string TextStream::pending_text() const {
  return continues_ ? decode_continuation(*tokenizer_, pending_) : tokenizer_->decode(pending_);
}

void TextStream::append(const std::string& more) {
  const size_t known = text_.size();
  text_ += more;
  pending_.clear();
  continues_ = true;
  size_t end = std::string::npos;
  for (const std::string& stop : stop_strings_)
    end = std::min(end, text_.find(stop, known - std::min(known, stop.size() - 1)));
  has_stopped_ = end != std::string::npos;
  if (has_stopped_) text_.resize(end);
}

void TextStream::add(Token token) {
  pending_.push_back(token);
  if (const std::string more = pending_text(); !more.ends_with("\uFFFD")) append(more);
}

void TextStream::close() {
  if (!pending_.empty()) append(pending_text());
  is_closed_ = true;
}

std::string_view TextStream::take() {
  const std::string_view text = text_;
  const auto may_stop = [&](size_t start) {
    return std::ranges::any_of(stop_strings_, [&](const std::string& stop) {
      return stop.starts_with(text.substr(start));
    });
  };
  size_t end = is_closed_ || has_stopped_ ? text.size() : taken_;
  while (end < text.size() && !may_stop(end)) ++end;
  const size_t begin = std::exchange(taken_, end);
  return text.substr(begin, end - begin);
}

}  // namespace lockstep::generation
