#include "data/chat/answer_spans.hpp"

#include <algorithm>
#include <cctype>

#include "data/text/utf8.hpp"

namespace lockstep {
namespace {

using Span = jinja::Text::Span;

/// What was printed for one message without a break.
struct Run {
  int32_t message = -1;
  ByteRange all;
  ByteRange data;       // from its first own word to its last; empty at the end without any
  size_t previous = 0;  // the end of the last data before it
  size_t next = 0;      // the start of the first data after it
};

std::vector<Run> runs_of(const jinja::Text& text) {
  std::vector<Run> runs;
  size_t data_end = 0;
  for (const auto& [begin, end, origin] : text.spans()) {
    if (origin.message < 0 && !origin.is_data) continue;
    if (runs.empty() || runs.back().message != origin.message)
      runs.push_back({origin.message, {begin, end}, {}, data_end});
    Run& run = runs.back();
    run.all.end = end;
    if (origin.is_data) run.data = {run.data.end == 0 ? begin : run.data.begin, data_end = end};
  }
  size_t data_begin = text.size();
  for (auto run = runs.rbegin(); run != runs.rend(); ++run) {
    run->next = data_begin;
    if (run->data.end == 0) {
      run->data = {run->all.end, run->all.end};
    } else {
      data_begin = run->data.begin;
    }
  }
  return runs;
}

size_t shared_length(std::string_view a, std::string_view b) {
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

std::string_view bytes_between(const jinja::Text& text, size_t begin, size_t end) {
  return std::string_view(text.bytes()).substr(begin, end - begin);
}

bool is_blank(std::string_view text) {
  return utf8::without_leading(text, jinja::is_space).empty();
}

/// What a prompt holds of an answer's own run.
std::string header_of_answers(const jinja::Text& text, const Run& answer,
                              const jinja::Text& prompt) {
  size_t data_end = 0;
  for (const Span& span : prompt.spans()) data_end = span.origin.is_data ? span.end : data_end;
  std::string_view header = bytes_between(prompt, data_end, prompt.size());
  header.remove_prefix(
      shared_length(header, bytes_between(text, answer.previous, answer.all.begin)));
  if (!is_blank(header)) return std::string(header);
  // The template writes no prompt. Its answers may have a header all the same.
  const std::string_view lead = bytes_between(text, answer.all.begin, answer.data.begin);
  const auto same_letter = [](unsigned char a, unsigned char b) { return std::tolower(a) == b; };
  return std::string(std::ranges::search(lead, std::string_view("assistant"), same_letter).empty()
                         ? header
                         : lead);
}

/// How much of `lead`, the text before an answer's first word, is the header or precedes it.
size_t header_end(std::string_view lead, std::string_view header) {
  constexpr size_t kFarthest = 256;  // a mark that closes the turn before may come first
  size_t best = shared_length(lead, header);
  size_t end = best;
  for (size_t at = 1; at < std::min(lead.size(), kFarthest); ++at) {
    const size_t shared = shared_length(lead.substr(at), header);
    if (shared <= best || 2 * shared < header.size()) continue;
    best = shared;
    end = at + shared;
  }
  return end;
}

}  // namespace

std::vector<AnswerSpan> generated_spans(const jinja::Text& text, const Conversation& chat) {
  std::vector<AnswerSpan> spans;
  for (const auto& [begin, end, origin] : text.spans()) {
    if (!origin.is_generated) continue;
    const bool is_trained = !chat.untrained.contains(origin.message);
    if (spans.empty() || spans.back().end != begin ||
        (origin.message >= 0 && spans.back().is_trained != is_trained))
      spans.push_back({{begin, end}, end, is_trained});
    spans.back().end = spans.back().limit = end;
  }
  return spans;
}

std::vector<AnswerSpan> inferred_spans(const jinja::Text& text, const Conversation& chat,
                                       const jinja::Text& prompt, size_t prompted) {
  std::vector<Run> runs = runs_of(text);
  std::erase_if(runs, [&](const Run& run) {
    return run.message < 0 || chat.role(run.message) != "assistant";
  });
  if (runs.empty()) return {};
  const auto sample = std::ranges::find(runs, static_cast<int32_t>(prompted), &Run::message);
  const std::string header =
      header_of_answers(text, sample != runs.end() ? *sample : runs[0], prompt);
  std::vector<AnswerSpan> spans;
  std::set<int32_t> seen;
  for (const Run& run : runs) {
    // Words of an answer, such as a tool's name, may be quoted in a later turn.
    const bool is_bare = run.all.begin == run.data.begin && run.all.end == run.data.end;
    if (!seen.insert(run.message).second && is_bare) continue;
    const size_t begin =
        run.all.begin + header_end(bytes_between(text, run.all.begin, run.data.begin), header);
    // The line break after an end mark is no target. Where there is no mark, it is the mark.
    const size_t words_end = run.data.begin == run.data.end ? begin : run.data.end;
    const std::string_view ending = bytes_between(text, words_end, run.all.end);
    const size_t end = is_blank(ending)
                           ? run.all.end
                           : words_end + utf8::without_trailing(ending, jinja::is_space).size();
    spans.push_back({{begin, end}, run.next, !chat.untrained.contains(run.message)});
  }
  return spans;
}

}  // namespace lockstep
