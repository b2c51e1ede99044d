#include <cmath>
#include <cstring>
#include <utility>

#include "apps/command/classifier.hpp"
#include "apps/command/data_options.hpp"
#include "apps/command/quantize_option.hpp"
#include "apps/config/words.hpp"
#include "apps/objectives/classify.hpp"
#include "apps/settings/settings.hpp"
#include "apps/text/encoding_setup.hpp"
#include "data/samples/samples.hpp"
#include "lockstep/apps/language_modeling.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/data/dataset.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"
#include "runtime/portable_math.hpp"

namespace lockstep::command {
namespace {

using Use = Option::Use;

constexpr int64_t kBatchTokens = 2048;

struct Sum {
  double loss = 0;
  double targets = 0;
  double hits = 0;
};

std::shared_ptr<TokenDataset> samples_of(const EncodedCorpus& corpus, int64_t context,
                                         const TokenCache& cache) {
  if (corpus.rows.size() == 0) return evaluation_windows(corpus.sequence, context);
  const PackedDocuments packed =
      pack(corpus.rows, {.context = context, .shuffle = false}, cache).report;
  if (rank() == 0 && packed.truncated + packed.split + packed.left_out > 0) {
    print_message("note: at a context of {}, {}\n", context, packed.describe_cuts());
  }
  return packed.samples;
}

/// Adds one batch of each rank.
void add_in_order(const Sum& own, Sum& total) {
  const std::string bytes(reinterpret_cast<const char*>(&own), sizeof own);
  for (const std::string& each : all_gather("sum the losses", bytes)) {
    Sum part;
    std::memcpy(&part, each.data(), sizeof part);
    total = {total.loss + part.loss, total.targets + part.targets, total.hits + part.hits};
  }
}

/// The batches and the order of their sum are the same on any number of ranks.
Sum measure(LanguageModel& model, const TokenDataset& data, int64_t batch_size) {
  model.eval();
  const NoGrad no_grad;
  Sum total;
  for (int64_t round = 0; round < data.size(); round += batch_size * world_size()) {
    Sum own;
    if (const int64_t first = round + batch_size * rank(); first < data.size()) {
      const TokenBatch batch = data.load(first, std::min(batch_size, data.size() - first));
      const auto [loss, accuracy] = model.score(batch.inputs, batch.targets, batch.document_starts);
      own = {loss.item<double>() * batch.weight, batch.weight,
             std::round(accuracy.item<double>() * batch.weight)};
    }
    add_in_order(own, total);
  }
  return total;
}

std::string json_number(double value) {
  if (std::isfinite(value)) return fmt::format("{}", value);
  return std::isnan(value) ? "\"NaN\"" : "\"Infinity\"";
}

void report(const Sum& sum, bool as_json) {
  const double loss = sum.loss / sum.targets;
  print_result(
      as_json
          ? fmt::format(
                "{{\"loss\": {}, \"perplexity\": {}, \"tokens\": {:.0f}, \"accuracy\": {}}}\n",
                json_number(loss), json_number(portable::exp(loss)), sum.targets,
                sum.hits / sum.targets)
          : fmt::format("loss {:.6f}, perplexity {:.4f}, over {:.0f} tokens; accuracy {:.2f}%\n",
                        loss, portable::exp(loss), sum.targets, 100 * sum.hits / sum.targets));
}

void require_context(int64_t context, const LanguageModel& model) {
  if (context <= model.context()) return;
  fail<InputError>("--context is {}, but the model takes at most {} tokens. Lower it.", context,
                   model.context());
}

/// Its targets are rows. The ranks take the batches in turn.
Sum measure(Classifier& classifier, const std::string& path) {
  const apps::Classes classes(classifier.labels());
  const auto read_row = [&](DataRow& row) {
    Example example = apps::labelled_text(row);
    if (classes.of(example.text) >= 0) return example;
    fail<InputError>(
        "the label is {}, but the classifier has only {:.200}. Mend or remove the row.",
        apps::quote(example.text), apps::join(classifier.labels()));
  };
  Sum total;
  Sum own;
  int64_t batches = 0;
  classifier.read(path, read_row, [&](const std::vector<Example>& rows) {
    if (batches % world_size() == rank()) {
      std::vector<int64_t> right;
      for (const Example& row : rows) right.push_back(classes.of(row.text));
      const Tensor logits = classifier.logits(rows);
      const Tensor wanted = index_tensor(right);
      const auto count = static_cast<double>(rows.size());
      own = {cross_entropy(logits, wanted).item<double>() * count, count,
             (argmax(logits, 1) == wanted).to(DType::float32).sum().item<double>()};
    }
    if (++batches % world_size() == 0) add_in_order(std::exchange(own, {}), total);
  });
  add_in_order(own, total);
  if (total.targets == 0) fail<InputError>("{} has no row. Check that it is the right file.", path);
  return total;
}

int evaluate_classifier(const Arguments& arguments) {
  Classifier classifier(arguments, arguments.integer("--context"));
  require_context(arguments.integer("--context"), classifier.model());
  quantize_as_asked(arguments, classifier.model());
  const Sum sum = measure(classifier, arguments.text("--data"));
  if (rank() != 0) return 0;
  print_message("{}", classifier.warnings());
  const double loss = sum.loss / sum.targets;
  const double accuracy = sum.hits / sum.targets;
  print_result(arguments.has("--json")
                   ? fmt::format("{{\"loss\": {}, \"rows\": {:.0f}, \"accuracy\": {}}}\n",
                                 json_number(loss), sum.targets, accuracy)
                   : fmt::format("loss {:.6f}, over {:.0f} rows; accuracy {:.2f}%\n", loss,
                                 sum.targets, 100 * accuracy));
  return 0;
}

int evaluate(const Arguments& arguments) {
  Config config;
  config.set("device", arguments.text("--device"));
  set_default_device(apps::read_layout(config).device);
  if (is_classifier(arguments.text("MODEL"))) return evaluate_classifier(arguments);
  const TextModel loaded = load_text_model(arguments.text("MODEL"), arguments.text("--step"));
  LanguageModel& model = *loaded.model;
  quantize_as_asked(arguments, model);
  const int64_t context =
      arguments.has("--context") ? arguments.integer("--context") : loaded.context;
  require_context(context, model);
  CorpusOptions options = corpus_options(arguments);
  options.vocab_size = model.vocab();
  const std::string file = arguments.text("--data");
  const Encoding encoding = apps::make_encoding(options);
  const EncodedCorpus corpus =
      encode_files(select_files({file}, options.version), *loaded.tokenizer, encoding);
  if (rank() == 0) print_message("{}", corpus.warnings);
  std::shared_ptr<TokenDataset> data;
  try {
    data = samples_of(corpus, context, encoding.cache);
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", file, error.what());
  }
  const Sum sum = measure(model, *data, std::max<int64_t>(1, kBatchTokens / context));
  if (rank() == 0) report(sum, arguments.has("--json"));
  return 0;
}

int handle_eval(const Arguments& arguments) {
  return run_job(arguments.argc, arguments.argv,
                 {.ranks = static_cast<int>(arguments.integer("--ranks"))},
                 [&] { return evaluate(arguments); });
}

const RegisterCommand eval_command({
    "eval",
    "Measure a model's mean loss, perplexity and accuracy over a whole file",
    with_data_options({{"MODEL", Use::required, "A run folder, or a Hugging Face folder or name"},
                       {"--data", Use::required, "Text, rows or tokens; a file or a folder"},
                       {"--context", Use::optional,
                        "Tokens in a window (default: the run's or the model's)",
                        ValueType::integer(1)},
                       {"--device", Use::optional, "auto takes a GPU if one is usable",
                        ValueType::one_of({"auto", "cpu", "cuda"}), "auto"},
                       {"--ranks", Use::optional, "Start this many ranks on this host",
                        ValueType::integer(1, kMaxRanks)},
                       quantize_option(),
                       {"--json", Use::flag, "Print JSON"}}),
    handle_eval,
});

}  // namespace
}  // namespace lockstep::command
