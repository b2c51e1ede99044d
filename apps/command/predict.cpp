#include <cmath>

#include "apps/command/classifier.hpp"
#include "apps/command/data_options.hpp"
#include "apps/objectives/classify.hpp"
#include "apps/settings/settings.hpp"
#include "data/jinja/printing.hpp"
#include "lockstep/autograd/ops/softmax.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"

namespace lockstep::command {
namespace {

void print_predictions(const Classifier& classifier, const std::vector<Example>& texts) {
  const std::vector<std::string>& labels = classifier.labels();
  const auto quoted = [&](size_t label) {
    return as_json(jinja::text_value(labels[label])).bytes();
  };
  const std::vector<float> all = softmax(classifier.logits(texts), 1).to_vector();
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
  if (arguments.has("--data") == arguments.has("--text"))
    fail<InputError>("give either --data, a file of rows, or --text.");
  Config config;
  config.set("device", arguments.text("--device"));
  set_default_device(apps::read_layout(config).device);
  Classifier classifier(arguments);
  const auto read_text = [](DataRow& row) {
    row.json();  // other columns need no note here
    return Example{{apps::text_to_classify(row)}};
  };
  const auto print = [&](const std::vector<Example>& texts) {
    print_predictions(classifier, texts);
  };
  if (arguments.has("--text")) {
    const jinja::Entries row{
        {jinja::text_value("text"), jinja::text_value(arguments.text("--text"))}};
    print({classifier.read({as_json(row).bytes(), "--text"}, read_text)});
  } else {
    classifier.read(arguments.text("--data"), read_text, print);
  }
  print_message("{}", classifier.warnings());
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
