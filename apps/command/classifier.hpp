// A classifier at work on rows, for `predict` and `eval`.
#pragma once

#include "apps/command/command.hpp"
#include "apps/text/example_encoder.hpp"
#include "apps/text/saved_model.hpp"

namespace lockstep::command {

/// Whether a MODEL is a run of the objective classify, or an export of one.
bool is_classifier(const std::string& model);

/// The MODEL of a command, which reads rows as its data options say.
class Classifier {
 public:
  using ReadRow = std::function<Example(DataRow&)>;
  using TakeBatch = std::function<void(const std::vector<Example>&)>;

  /// A `context` of 0 stands for the run's or the model's.
  explicit Classifier(const Arguments& arguments, int64_t context = 0);

  LanguageModel& model() const { return *saved_.model; }
  const std::vector<std::string>& labels() const;

  /// Hands over the rows of a file or a folder in order, a batch at a time.
  void read(const std::string& path, const ReadRow& read_row, const TakeBatch& take);
  Example read(const RawRow& raw, const ReadRow& read_row);
  /// Whole lines on all that was read.
  std::string warnings() const { return findings_.warnings(); }

  /// [rows, labels]
  Tensor logits(const std::vector<Example>& rows) const;

 private:
  apps::SavedModel saved_;
  std::shared_ptr<Tokenizer> tokenizer_;
  CorpusOptions options_;
  apps::ExampleEncoder encoder_;
  Findings findings_;
};

}  // namespace lockstep::command
