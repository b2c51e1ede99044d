#include "apps/objectives/common.hpp"

#include <algorithm>

#include "apps/config/numbers.hpp"
#include "lockstep/autograd/metric.hpp"
#include "lockstep/models/pretrained.hpp"

namespace lockstep::apps {
namespace {

const RegisterKeys shared_objective_keys{
    {"objective.beta", KeyKind::recipe, ValueType::one_of({"auto"}) | ValueType::number(0, 1e6),
     "auto",
     "How closely dpo and grpo hold the model to the reference. auto is 0.1 for dpo, 2 with the "
     "loss simpo, and 0 for grpo."},
    {"objective.temperature", KeyKind::recipe, ValueType::number(1e-3, 1e3), "1",
     "Divides the logits: of both models for distill, and in sampling and scoring for grpo."},
};

}  // namespace

double read_beta(Config& config, double usual) {
  if (config.is("objective.beta", "auto")) config.resolve("objective.beta", spell_number(usual));
  return config.number("objective.beta");
}

double read_temperature(const Config& config) { return config.number("objective.temperature"); }

void leave_out_balancing_loss(ObjectiveSetup& setup) {
  if (balancing_weight(*setup.model).value_or(0) == 0) return;
  if (setup.config.is_number("model.balancing_loss"))
    setup.config.reject("model.balancing_loss", "only next_token has that loss. Remove the key.");
  set_balancing_weight(*setup.model, 0);
  setup.task.description += "note: the model's balancing loss is no part of this objective\n";
}

void record_number(const std::string& metric, double value) {
  record_metric(metric, full({}, value));
}

void record_tokens(int64_t tokens, size_t rows) {
  record_number(kTokensMetric, static_cast<double>(tokens) / static_cast<double>(rows));
}

std::vector<Document> documents_of(const std::vector<Example>& examples) {
  std::vector<Document> documents;
  for (const Example& example : examples)
    documents.insert(documents.end(), example.documents.begin(), example.documents.end());
  return documents;
}

int64_t count_targets(const Document& document) {
  return std::count(document.is_target.begin(), document.is_target.end(), true);
}

}  // namespace lockstep::apps
