// Logs without a header, whose lines name their own numbers.
#include "apps/compare/log_table.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

using Words = std::vector<std::string_view>;

struct LineForm {
  const char* trainer;
  /// The first words of a line: # is the step, = the loss, and ? any word.
  Words words;
  bool counts_from_zero;
  const char* note = nullptr;
};

const std::vector<LineForm>& line_forms() {
  static const std::vector<LineForm> forms{
      {"llm.c", {"s", "#", "trl", "="}, true},
      {"llm.c", {"step", "#", "?", "loss", "="}, false},
      {"llm.c", {"step", "#", "?", "train", "loss", "="}, false},
      {"build-nanogpt", {"#", "train", "="}, true},
      {"build-nanogpt", {"step", "#", "loss", "="}, true},
      {"nanoGPT",
       {"iter", "#", "loss", "="},
       true,
       "nanoGPT prints the loss of a step's last micro-batch, which is not the step's mean if it "
       "accumulates"}};
  return forms;
}

Words words_of(std::string_view line) {
  constexpr std::string_view kBreaks = " \t:|,/";
  constexpr size_t kMostWords = 24;
  Words words;
  for (size_t at = line.find_first_not_of(kBreaks);
       at != std::string_view::npos && words.size() < kMostWords;) {
    words.push_back(line.substr(at, line.find_first_of(kBreaks, at) - at));
    at = line.find_first_not_of(kBreaks, at + words.back().size());
  }
  return words;
}

bool fits(const Words& words, const LineForm& form) {
  if (words.size() < form.words.size()) return false;
  for (size_t i = 0; i < form.words.size(); ++i) {
    const bool is_count = words[i].find_first_not_of("0123456789") == std::string_view::npos;
    if (form.words[i] == "#" || form.words[i] == "?"
            ? !is_count
            : form.words[i] != "=" && form.words[i] != words[i])
      return false;
  }
  return true;
}

void add_line(const Words& words, const LineForm& form, LogTable& table) {
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view role = i < form.words.size() ? form.words[i] : words[i - 1];
    if (role == "#") table.set("step", std::string(words[i]));
    if (role == "=")
      table.set(table.loss_column.empty() ? "loss" : table.loss_column, std::string(words[i]));
    if (role == "lr") table.set("lr", std::string(words[i]));
    if (role == "norm") table.set("grad_norm", std::string(words[i]));
  }
}

}  // namespace

bool parse_printed_log(std::string_view text, LogTable& table) {
  const LineForm* chosen = nullptr;
  // A table can have such rows too, under a header that says what they are.
  const std::string_view first_line = trim(text).substr(0, trim(text).find('\n'));
  const bool may_be_table = first_line.find("loss") != std::string_view::npos ||
                            first_line.find_first_of(",\t;") != std::string_view::npos;
  for (int64_t number = 1; !text.empty(); ++number) {
    const size_t end = text.find('\n');
    const std::string_view line = text.substr(0, end);
    text.remove_prefix(end == std::string_view::npos ? text.size() : end + 1);
    const Words words = words_of(line);
    for (const LineForm& form : line_forms()) {
      const bool is_bare = form.words[0] == "#";
      if (chosen == nullptr && fits(words, form) &&
          !(is_bare && (may_be_table || words.size() > form.words.size())))
        chosen = &form;
    }
    if (chosen == nullptr || !fits(words, *chosen)) continue;
    table.places.push_back(number);
    add_line(words, *chosen, table);
  }
  if (chosen == nullptr) return false;
  table.counts_from_zero = chosen->counts_from_zero;
  table.notes.push_back(fmt::format("it is read as a log of {}", chosen->trainer));
  if (chosen->note != nullptr) table.notes.emplace_back(chosen->note);
  return true;
}

}  // namespace lockstep::apps
