#include "apps/text/data_report.hpp"

#include <algorithm>

#include "data/tokenizers/bpe.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

std::string describe_rows(const DataPart& part) {
  std::map<int64_t, int64_t> rows_by_length;
  int64_t tokens = 0;
  part.corpus.rows.for_each_place([&](const Documents::Place& row) {
    ++rows_by_length[row.length];
    tokens += row.length;
  });
  const auto length_at = [&](int64_t percent) {
    int64_t rows = 0;
    for (const auto& [length, count] : rows_by_length) {
      if (100 * (rows += count) >= percent * part.corpus.rows.size()) return length;
    }
    return int64_t{0};
  };
  return fmt::format(
      "  rows       {}\n  tokens     {}, of which {} are targets\n"
      "  lengths    shortest {}, median {}, 95th percentile {}, longest {}\n"
      "  cut        {} rows truncated, {} split\n  no target  {} rows, which are left out\n",
      part.corpus.rows.size(), tokens, part.packed.targets, length_at(0), length_at(50),
      length_at(95), length_at(100), part.packed.truncated, part.packed.split,
      part.packed.left_out);
}

std::string describe_part(const char* use, const DataPart& part, int64_t context) {
  return fmt::format("{}{}\n{}  samples    {}, of up to {} tokens\n", use,
                     part.name.empty() ? "" : ": " + part.name,
                     part.corpus.rows.size() > 0
                         ? describe_rows(part)
                         : fmt::format("  tokens     {}\n", part.corpus.sequence.size()),
                     part.samples->size(), context);
}

/// Control characters would act on the terminal.
std::string shown_text(const Tokenizer& tokenizer, std::span<const Token> tokens) {
  std::string shown;
  for (const char byte : decode_continuation(tokenizer, tokens)) {
    const bool is_control = static_cast<unsigned char>(byte) < ' ' && byte != '\n' && byte != '\t';
    shown += is_control ? fmt::format("\\x{:02x}", static_cast<int>(byte)) : std::string(1, byte);
  }
  return shown;
}

std::string with_targets_marked(const Tokenizer& tokenizer, const Document& document) {
  std::string text;
  for (size_t begin = 0, end = 0; begin < document.tokens.size(); begin = end) {
    const bool is_target = document.is_target[begin];
    while (end < document.tokens.size() && document.is_target[end] == is_target) ++end;
    const auto run = std::span(document.tokens).subspan(begin, end - begin);
    const bool hides_end =
        run.back() == tokenizer.end_token() && tokenizer.decode(run.last(1)).empty();
    text += fmt::format(fmt::runtime(is_target ? "[[{}{}]]" : "{}{}"), shown_text(tokenizer, run),
                        hides_end ? "(end)" : "");
  }
  return text;
}

/// The first row of the first sample, as the model gets it.
Document first_document(const DataPart& source) {
  const Sample sample = source.samples->sample(0);
  Document document;
  const auto add = [&](int64_t token, bool is_target) {
    document.tokens.push_back(static_cast<Token>(token));
    document.is_target.push_back(is_target);
  };
  add(sample.inputs[0], false);
  for (size_t i = 0; i < sample.starts.size() && sample.starts[i] == 0; ++i) {
    const bool is_target = sample.targets[i] != TokenBatch::kNoTarget;
    if (is_target || i + 1 < sample.inputs.size())
      add(is_target ? sample.targets[i] : sample.inputs[i + 1], is_target);
  }
  return document;
}

}  // namespace

std::string report_on(const TextData& data, int64_t context) {
  std::string report;
  for (const DataPart& source : data.sources) {
    report += describe_part("training", source, context);
    if (data.sources.size() > 1) report += fmt::format("  weight     {}\n", source.weight);
  }
  int64_t held_out_rows = 0;
  for (const DataPart& set : data.validation) {
    report += describe_part("validation", set, context);
    held_out_rows += set.corpus.rows.size();
  }
  if (held_out_rows > 0)
    report += fmt::format("duplicates: {} of the {} validation rows are trained on too\n",
                          data.shared_rows, held_out_rows);
  if (!data.cache_folder.empty())
    report += fmt::format("token cache: {} {}\n", data.was_cached ? "found in" : "written to",
                          data.cache_folder);
  for (const DataPart& source : data.sources) {
    const Document document = first_document(source);
    if (is_absent(*data.tokenizer) ||
        std::ranges::max(document.tokens) >= data.tokenizer->vocab_size())
      continue;
    report += fmt::format("\na sample{}, with [[its targets]] marked:\n{}\n",
                          source.name.empty() ? "" : " of " + source.name,
                          with_targets_marked(*data.tokenizer, document));
  }
  return report;
}

}  // namespace lockstep::apps
