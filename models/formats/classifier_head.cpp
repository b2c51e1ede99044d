#include "models/formats/classifier_head.hpp"

#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/nn/fine_tuning.hpp"
#include "models/families/family.hpp"
#include "models/formats/token_tables.hpp"
#include "models/note.hpp"
#include "nn/module_access.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

constexpr const char* kClassifierName = "score";
constexpr const char* kClassifierEnding = "ForSequenceClassification";

std::string classifier_class_of(const Family& family) {
  const std::string& own = family.architecture;
  return own.substr(0, std::min(own.find("ForCausalLM"), own.find("LMHeadModel"))) +
         (family.type.ends_with("_text") ? "Text" : "") + kClassifierEnding;
}

}  // namespace

ClassifierHead::ClassifierHead(int64_t width, std::vector<std::string> labels)
    : labels_(std::move(labels)),
      weight_(register_parameter("weight", {std::ssize(labels_), width}, Init::constant(0))) {}

Tensor ClassifierHead::forward(const Tensor& features) const {
  return linear(features, weight_).to(DType::float32);
}

ClassifierHead& add_classifier_head(LanguageModel& model, const std::vector<std::string>& labels) {
  if (const TokenTables tables = token_tables_of(model); !tables.are_tied())
    freeze(model, {tables.head});
  const auto head = std::make_shared<ClassifierHead>(shape_of(model).width, labels);
  ModuleAccess::add_child(model, kClassifierName, head);
  return *head;
}

ClassifierHead* classifier_head_of(LanguageModel& model) {
  for (ModuleBase* child : ModuleAccess::children(model)) {
    if (auto* head = dynamic_cast<ClassifierHead*>(child)) return head;
  }
  return nullptr;
}

void remove_classifier_head(LanguageModel& model) {
  ModuleAccess::remove_child(model, kClassifierName);
}

void describe_classifier(const ClassifierHead& head, const Tokenizer* tokenizer,
                         ConfigFile& config) {
  const Family& family = family_of(config);
  if (family.type.starts_with("granite") || family.type == "olmoe")
    note(fmt::format("transformers has no classifier for {}, so only Lockstep loads it.",
                     family.type));
  ConfigFile names;
  ConfigFile numbers;
  for (int64_t i = 0; i < std::ssize(head.labels()); ++i) {
    names.set(std::to_string(i), head.labels()[i]);
    numbers.set(head.labels()[i], i);
  }
  config.set("architectures", std::vector{classifier_class_of(family)});
  config.set("problem_type", std::string("single_label_classification"));
  config.set_section("id2label", names);
  config.set_section("label2id", numbers);
  config.erase("num_labels");
  config.erase("_num_labels");
  // transformers finds a row's last token by it, and takes no batch without it.
  if (const auto end = tokenizer != nullptr ? tokenizer->end_token() : std::nullopt;
      end && !config.has("pad_token_id"))
    config.set("pad_token_id", int64_t{*end});
}

std::vector<std::string> labels_in(const ConfigFile& config) {
  const std::vector<std::string> classes = config.texts("architectures");
  if (classes.empty() || !classes[0].ends_with(kClassifierEnding)) return {};
  config.require("problem_type", {std::string("single_label_classification")});
  if (!config.has("id2label")) return {"LABEL_0", "LABEL_1"};  // transformers omits this default
  const ConfigFile names = config.section("id2label");
  std::vector<std::string> labels(names.keys().size());
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = names.text(std::to_string(i));
  // One output is a score, such as a reward model's, whose softmax is always 1.
  if (labels.size() < 2) config.reject("id2label", "a classifier needs two labels or more.");
  return labels;
}

}  // namespace lockstep
