// A language model as a classifier: it gains the child `score`, as in transformers.
#pragma once

#include "lockstep/data/tokenizer.hpp"
#include "lockstep/models/language_model.hpp"
#include "models/config_file.hpp"

namespace lockstep {

inline constexpr const char* kClassifierWeight = "score.weight";

class ClassifierHead : public Module<ClassifierHead> {
 public:
  ClassifierHead(int64_t width, std::vector<std::string> labels);

  /// fp32 logits [rows, labels] for features [rows, width].
  Tensor forward(const Tensor& features) const;
  const std::vector<std::string>& labels() const { return labels_; }

 private:
  std::vector<std::string> labels_;
  Tensor weight_;
};

/// Its weight starts at zero. An output layer that is not tied is frozen, since nothing reads it.
ClassifierHead& add_classifier_head(LanguageModel& model, const std::vector<std::string>& labels);
/// Null if there is none.
ClassifierHead* classifier_head_of(LanguageModel& model);
void remove_classifier_head(LanguageModel& model);

/// Makes a model's config.json that of a classifier.
void describe_classifier(const ClassifierHead& head, const Tokenizer* tokenizer,
                         ConfigFile& config);
/// Empty unless the config is that of a classifier.
std::vector<std::string> labels_in(const ConfigFile& config);

}  // namespace lockstep
