// What a language model is trained for. An objective says which rows it reads, which other models
// it needs, and what a micro-batch's loss, weight and metrics are. docs/post-training.md has one.
#pragma once

#include "lockstep/apps/trainer.hpp"
#include "lockstep/data/dataset.hpp"
#include "lockstep/models/language_model.hpp"

namespace lockstep {

/// A row of a data file. Columns are found as `data.columns` says. Failures are InputErrors, to
/// which the row's place is added.
class DataRow {
 public:
  /// The whole row.
  virtual std::string json() = 0;
  virtual bool has(const std::string& column) const = 0;
  /// Whether the column holds a list, or its JSON as a table's cell does.
  virtual bool has_messages(const std::string& column) const = 0;
  /// A string as it is, and any other value as JSON.
  virtual std::string text(const std::string& column) = 0;

  /// A text after the tokenizer's start token, if it has one. Nothing is a target.
  virtual Document tokens(const std::string& column) = 0;
  /// The column `prompt`, a text or messages, as a model is given it to go on from.
  virtual Document prompt() = 0;
  /// The prompt, and then this column and its end token as targets.
  virtual Document answer(const std::string& column) = 0;

  /// The most tokens that the model reads: `model.context`.
  virtual int64_t context() const = 0;
  /// A line for the start of the run, which counts the rows that say it.
  virtual void warn(const std::string& problem) = 0;

 protected:
  ~DataRow() = default;
};

/// What is kept of a row.
struct Example {
  std::vector<Document> documents;
  std::string text;    // anything else that the loss needs, such as a label
  int64_t number = 0;  // its place in Examples
};

/// Those of all sources and validation sets.
class Examples {
 public:
  virtual ~Examples() = default;
  virtual int64_t size() const = 0;
  virtual Example at(int64_t number) const = 0;
};

/// What an objective builds on.
struct ObjectiveSetup {
  Config& config;
  /// With its adapters, and before any engine holds it.
  std::shared_ptr<LanguageModel> model;
  std::shared_ptr<Tokenizer> tokenizer;
  std::shared_ptr<const Examples> examples;  // for a RowObjective
  /// The tokens that end a text or an answer.
  std::vector<Token> end_tokens;
  /// Whole but for its losses. The objective may add to it.
  Task& task;

  /// The model that a key names, which must have the same tokens. It joins the task's frozen
  /// models, and its content counts as recipe.
  std::shared_ptr<LanguageModel> add_frozen_model(const std::string& key);
  /// The same for the model as the run began.
  std::shared_ptr<LanguageModel> add_frozen_copy();
};

/// Derive from TokenObjective or RowObjective. Their losses report metrics with record_metric().
class Objective {
 public:
  virtual ~Objective() = default;
  /// Called once, when the data has been read.
  virtual void set_up(ObjectiveSetup& setup) = 0;
};

/// Reads samples of tokens, as next-token prediction does. A micro-batch weighs its targets.
class TokenObjective : public Objective {
 public:
  /// The mean over the targets.
  virtual Tensor loss(const TokenBatch& batch) = 0;
  virtual Tensor validation_loss(const TokenBatch& batch) { return loss(batch); }
};

/// Reads rows, each of which is a sample. A micro-batch weighs its rows.
class RowObjective : public Objective {
 public:
  /// A column that every row has, by which a table's header is found.
  virtual std::string main_column() const = 0;
  /// Several threads call it, before set_up(). An example without documents is left out.
  virtual Example encode(DataRow& row) const = 0;
  /// All of its own that encode() depends on. Unless it is empty, the token cache keeps examples.
  virtual std::string cache_key() const { return ""; }

  /// The mean over the examples, of which an epoch's last step may have fewer than `micro.size`. A
  /// plan gives stand-ins of the largest size on the meta device, where no value can be read.
  virtual Tensor loss(const MicroBatch& micro, const std::vector<Example>& examples) = 0;
  virtual Tensor validation_loss(const MicroBatch& micro, const std::vector<Example>& examples) {
    return loss(micro, examples);
  }
};

/// Adds a value for `objective.type`. Define one at namespace scope. Each rank calls `make`. A key
/// under `objective` that is set, and that neither this nor set_up() reads, is refused.
struct RegisterObjective {
  using Make = std::function<std::shared_ptr<Objective>(Config&)>;
  RegisterObjective(const std::string& type, Make make);
};

}  // namespace lockstep
