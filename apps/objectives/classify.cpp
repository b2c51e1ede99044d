// A head on each text's last token, which says its class.
#include "apps/objectives/classify.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "apps/config/numbers.hpp"
#include "apps/config/words.hpp"
#include "apps/config/yaml.hpp"
#include "apps/objectives/common.hpp"
#include "lockstep/autograd/metric.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/models/scoring.hpp"
#include "models/formats/classifier_head.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

constexpr const char* kLabels = "objective.labels";
constexpr size_t kMostLabels = 10'000;
constexpr size_t kLongestLabel = 80;  // so that all fit into a config

const RegisterKeys classify_keys{
    {kLabels, KeyKind::recipe, ValueType::text("a label").list(), "auto",
     "For classify: the classes in order, or their count. auto takes those in the data, sorted."}};

/// Empty for auto.
std::vector<std::string> read_labels(const Config& config) {
  if (config.is(kLabels, "auto")) return {};
  std::vector<std::string> labels = config.items(kLabels);
  if (config.is_number(kLabels)) {
    const int64_t count = std::clamp<int64_t>(config.integer(kLabels), 0, kMostLabels + 1);
    labels.clear();
    for (int64_t i = 0; i < count; ++i) labels.push_back(std::to_string(i));
  }
  if (labels.size() < 2 || labels.size() > kMostLabels)
    config.reject(kLabels,
                  fmt::format("a classifier needs from 2 to {} labels. List them, or use auto.",
                              kMostLabels));
  if (std::set(labels.begin(), labels.end()).size() < labels.size())
    config.reject(kLabels, "one of them appears twice. Remove that.");
  return labels;
}

/// Numbers by their value, and before words.
std::vector<std::string> labels_in_data(const ObjectiveSetup& setup) {
  std::set<std::pair<double, std::string>> found;
  for (int64_t number = 0; number < setup.examples->size() && found.size() <= kMostLabels;
       ++number) {
    const std::string label = setup.examples->at(number).text;
    found.emplace(parse_number(label).value_or(INFINITY), label);
  }
  if (found.size() < 2 || found.size() > kMostLabels) {
    setup.config.reject(kLabels,
                        fmt::format("a classifier needs from 2 to {} labels, and the data has {}. "
                                    "Check data.columns.label.",
                                    kMostLabels, found.size() < 2 ? "one" : "more"));
  }
  std::vector<std::string> labels;
  double last = INFINITY;
  for (const auto& [value, label] : found) {
    if (std::isfinite(value) && std::exchange(last, value) == value) {
      setup.config.reject(kLabels,
                          fmt::format("the data has the labels {} and {}. Spell them alike.",
                                      quote(labels.back()), quote(label)));
    }
    labels.push_back(label);
  }
  return labels;
}

class Classify : public RowObjective {
 public:
  explicit Classify(const Config& config) { take_labels(read_labels(config)); }

  std::string main_column() const override { return "text"; }
  std::string cache_key() const override { return "classify"; }

  Example encode(DataRow& row) const override { return labelled_text(row); }

  void set_up(ObjectiveSetup& setup) override {
    if (labels_.empty()) take_labels(labels_in_data(setup));
    std::vector<std::string> spelled(labels_.size());
    std::ranges::transform(labels_, spelled.begin(), yaml_scalar);
    setup.config.resolve(kLabels, "[" + join(spelled) + "]");
    for (int64_t number = 0; number < setup.examples->size(); ++number) {
      const std::string label = setup.examples->at(number).text;
      if (classes_.of(label) >= 0) continue;
      setup.config.reject(kLabels,
                          fmt::format("row {} of the data has the label {}. Add it, or use auto.",
                                      number + 1, quote(label)));
    }
    model_ = setup.model;
    head_ = &add_classifier_head(*model_, labels_);
    setup.task.tokens_metric = kTokensMetric;
    leave_out_balancing_loss(setup);
    setup.task.description += fmt::format("{} labels: {:.200}\n", labels_.size(), join(spelled));
  }

  Tensor loss(const MicroBatch&, const std::vector<Example>& rows) override {
    std::vector<int64_t> classes;
    int64_t tokens = 0;
    for (const Example& row : rows) {
      classes.push_back(classes_.of(row.text));
      tokens += std::ssize(row.documents[0].tokens);
    }
    const Tensor logits = (*head_)(last_features(*model_, documents_of(rows)));
    const Tensor wanted = index_tensor(classes);
    record_metric("accuracy", (argmax(logits, 1) == wanted).to(DType::float32).mean());
    record_tokens(tokens, rows.size());
    return cross_entropy(logits, wanted);
  }

 private:
  void take_labels(std::vector<std::string> labels) {
    labels_ = std::move(labels);
    classes_ = Classes(labels_);
  }

  std::vector<std::string> labels_;
  Classes classes_;
  std::shared_ptr<LanguageModel> model_;
  ClassifierHead* head_ = nullptr;
};

const RegisterObjective classify("classify",
                                 [](Config& config) { return std::make_shared<Classify>(config); });

}  // namespace

Document text_to_classify(DataRow& row) {
  Document text = row.tokens("text");
  if (text.tokens.empty()) fail<InputError>("the text is empty. Remove the row.");
  if (std::ssize(text.tokens) > row.context()) {
    row.warn("a text loses its end, which lies beyond model.context");
    text.tokens.resize(row.context());
    text.is_target.resize(row.context());
  }
  return text;
}

Example labelled_text(DataRow& row) {
  Document text = text_to_classify(row);
  std::string label = row.text("label");
  label.erase(label.find_last_not_of(" \t") + 1).erase(0, label.find_first_not_of(" \t"));
  if (label.empty() || label.size() > kLongestLabel || label[0] == '[' || label[0] == '{') {
    fail<InputError>("the label is {}, but must be one number, or a name of up to {} bytes.",
                     quote(label), kLongestLabel);
  }
  return {{std::move(text)}, label};
}

Classes::Classes(const std::vector<std::string>& labels)
    : has_only_names_(std::ranges::none_of(
          labels, [](const std::string& label) { return parse_number(label).has_value(); })) {
  for (int64_t i = 0; i < std::ssize(labels); ++i) by_label_[labels[i]] = i;
}

int64_t Classes::of(const std::string& label) const {
  if (const auto known = by_label_.find(label); known != by_label_.end()) return known->second;
  const int64_t place = has_only_names_ ? parse_integer(label).value_or(-1) : -1;
  return place < std::ssize(by_label_) ? place : -1;
}

}  // namespace lockstep::apps
