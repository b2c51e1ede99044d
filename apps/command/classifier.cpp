#include "apps/command/classifier.hpp"

#include <utility>

#include "apps/command/data_options.hpp"
#include "apps/objectives/common.hpp"
#include "apps/train/run_file.hpp"
#include "data/corpus/data_files.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/models/hub.hpp"
#include "lockstep/models/scoring.hpp"
#include "models/file_names.hpp"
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

int64_t context_of(const apps::SavedModel& saved) {
  return saved.run ? saved.run->context : saved.model->context();
}

}  // namespace

bool is_classifier(const std::string& model) {
  const std::string folder = find_model(model, ModelFiles::without_weights);
  if (apps::holds_run(folder))
    return apps::read_run_config(folder).is("objective.type", "classify");
  const std::string config = folder + "/" + kConfigFile;
  return is_file(config) && !labels_in(ConfigFile::read(config)).empty();
}

Classifier::Classifier(const Arguments& arguments, int64_t context)
    : saved_(read_classifier(arguments.text("MODEL"), arguments.text("--step"))),
      tokenizer_(apps::tokenizer_as_trained(saved_.folder, model().vocab())),
      options_(corpus_options(arguments)),
      encoder_(*tokenizer_, options_, context > 0 ? context : context_of(saved_)) {
  model().eval();
}

const std::vector<std::string>& Classifier::labels() const {
  return classifier_head_of(model())->labels();
}

void Classifier::read(const std::string& path, const ReadRow& read_row, const TakeBatch& take) {
  constexpr size_t kTokensAtOnce = 2048;
  const DataFiles files = select_files({path}, options_.version);
  if (files.kind != DataKind::rows) {
    fail<InputError>(
        "{} holds no rows, which a classifier needs. Give JSON Lines, JSON, CSV or Parquet with "
        "the column text.",
        files.files[0]);
  }
  if (rank() == 0) print_message("{}", files.notes);
  std::vector<Example> batch;
  size_t longest = 0;
  for (const std::string& file : files.files) {
    const auto rows = apps::open_rows(file, options_.columns, "text");
    while (const std::optional<RawRow> raw = rows->next()) {
      batch.push_back(read(*raw, read_row));
      longest = std::max(longest, batch.back().documents[0].tokens.size());
      if (longest * batch.size() < kTokensAtOnce) continue;
      take(std::exchange(batch, {}));
      longest = 0;
    }
    if (rank() == 0) print_message("{}", rows->notes);
  }
  if (!batch.empty()) take(batch);
}

Example Classifier::read(const RawRow& raw, const ReadRow& read_row) {
  return encoder_.encode(raw, read_row, findings_);
}

Tensor Classifier::logits(const std::vector<Example>& rows) const {
  const NoGrad no_grad;
  return (*classifier_head_of(model()))(last_features(model(), apps::documents_of(rows)));
}

}  // namespace lockstep::command
