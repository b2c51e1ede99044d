#include <cmath>
#include <utility>

#include "apps/command/data_options.hpp"
#include "apps/objectives/classify.hpp"
#include "apps/settings/settings.hpp"
#include "apps/text/example_encoder.hpp"
#include "apps/text/saved_model.hpp"
#include "apps/train/run_file.hpp"
#include "data/corpus/data_files.hpp"
#include "data/jinja/printing.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/softmax.hpp"
#include "lockstep/models/hub.hpp"
#include "lockstep/models/scoring.hpp"
#include "models/formats/classifier_head.hpp"
#include "models/formats/model_folder.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"

namespace lockstep::command {
namespace {

apps::SavedModel read_classifier(const std::string& name, const std::string& step) {
  const std::string folder = find_model(name, ModelFiles::without_weights);
  if (!apps::holds_run(folder) && step == "latest")
    return {read_whole_model(name, 0, ModelUse::classifier), folder};
  apps::SavedModel saved = apps::read_saved_model(name, step);
  if (classifier_head_of(*saved.model) == nullptr)
    fail<InputError>("{} is no classifier. Train one with objective.type=classify.", name);
  return saved;
}

void print_predictions(LanguageModel& model, const std::vector<Document>& texts) {
  if (texts.empty()) return;
  ClassifierHead& head = *classifier_head_of(model);
  const std::vector<std::string>& labels = head.labels();
  const auto quoted = [&](size_t label) {
    return as_json(jinja::text_value(labels[label])).bytes();
  };
  const std::vector<float> all = softmax(head(last_features(model, texts)), 1).to_vector();
  for (size_t text = 0; text < texts.size(); ++text) {
    const auto shares = std::span(all).subspan(text * labels.size(), labels.size());
    if (!std::isfinite(shares[0]))
      fail("the model's scores are not finite. Use an earlier --step.");
    std::string listed;
    for (size_t i = 0; i < labels.size(); ++i)
      listed += fmt::format("{}{}: {}", i > 0 ? ", " : "", quoted(i), shares[i]);
    print_result(fmt::format("{{\"label\": {}, \"probabilities\": {{{}}}}}\n",
                             quoted(std::ranges::max_element(shares) - shares.begin()), listed));
  }
}

int handle_predict(const Arguments& arguments) {
  constexpr size_t kTokensAtOnce = 2048;
  if (arguments.has("--data") == arguments.has("--text"))
    fail<InputError>("give either --data, a file of rows, or --text.");
  Config config;
  config.set("device", arguments.text("--device"));
  set_default_device(apps::read_layout(config).device);
  const apps::SavedModel saved = read_classifier(arguments.text("MODEL"), arguments.text("--step"));
  LanguageModel& model = *saved.model;
  model.eval();
  const NoGrad no_grad;
  const auto tokenizer = apps::tokenizer_as_trained(saved.folder, model.vocab());
  const CorpusOptions options = corpus_options(arguments);
  apps::ExampleEncoder encoder(*tokenizer, options,
                               saved.run ? saved.run->context : model.context());

  Findings findings;
  std::vector<Document> texts;
  size_t longest = 0;
  const auto add = [&](const RawRow& raw) {
    const auto read = [](DataRow& row) {
      row.json();  // other columns need no note here
      return Example{{apps::text_to_classify(row)}};
    };
    Document text = encoder.encode(raw, read, findings).documents[0];
    longest = std::max(longest, text.tokens.size());
    texts.push_back(std::move(text));
    if (longest * texts.size() < kTokensAtOnce) return;
    print_predictions(model, std::exchange(texts, {}));
    longest = 0;
  };
  if (arguments.has("--text")) {
    const jinja::Entries row{
        {jinja::text_value("text"), jinja::text_value(arguments.text("--text"))}};
    add({as_json(row).bytes(), "--text"});
  } else {
    const DataFiles files = select_files({arguments.text("--data")}, options.version);
    if (files.kind != DataKind::rows)
      fail<InputError>(
          "{} holds no rows. Give JSON Lines, JSON, CSV or Parquet with the column text.",
          files.files[0]);
    print_message("{}", files.notes);
    for (const std::string& file : files.files) {
      const auto rows = apps::open_rows(file, options.columns, "text");
      while (const std::optional<RawRow> raw = rows->next()) add(*raw);
      print_message("{}", rows->notes);
    }
  }
  print_predictions(model, texts);
  print_message("{}", findings.warnings());
  return 0;
}

const RegisterCommand predict_command({
    "predict",
    "Print the class of each text, by a classifier",
    with_data_options(
        {{"MODEL", Option::Use::required, "A run of the objective classify, or its export"},
         {"--data", Option::Use::optional, "Rows with the column text; a file or a folder"},
         {"--text", Option::Use::optional, "One text"},
         {"--device", Option::Use::optional, "auto takes a GPU if one is usable",
          ValueType::one_of({"auto", "cpu", "cuda"}), "auto"}}),
    handle_predict,
});

}  // namespace
}  // namespace lockstep::command
