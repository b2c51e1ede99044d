#include "lockstep/apps/language_modeling.hpp"

#include "apps/text/adaptation.hpp"
#include "apps/text/data.hpp"
#include "apps/text/model_settings.hpp"
#include "apps/train/run_folder.hpp"
#include "data/chat/chat_writer.hpp"
#include "lockstep/models/tokenizer_folder.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/file.hpp"

namespace lockstep {
namespace {

Task::Loss next_token_loss(const std::shared_ptr<LanguageModel>& model,
                           const std::shared_ptr<TokenDataset>& data) {
  return [=](const MicroBatch& micro) {
    const TokenBatch batch = data->load(micro.first_sample, micro.size);
    micro.set_weight(batch.weight);
    return (*model)(batch.inputs, batch.targets, batch.document_starts);
  };
}

/// For a run that goes on with changes.
void require_same_tokens(const std::string& folder, const Tokenizer& tokenizer) {
  const std::string change = apps::first_changed_token(folder, tokenizer);
  if (change.empty()) return;
  fail<InputError>(
      "the run in {0} has learned other tokens: {1}. Keep its tokenizer with data.tokenizer={0}, "
      "or start a new run.",
      folder, change);
}

}  // namespace

Task language_modeling_task(Config& config) {
  const std::optional<apps::SavedModel> base = apps::read_base_model(config);
  const apps::DataSettings settings = apps::read_data_settings(config);
  const apps::TextData data = apps::read_data(settings);
  if (!is_absent(*data.tokenizer) && reads_clock(*data.tokenizer, settings.corpus)) {
    config.resolve("data.chat_date", settings.corpus.chat_date);
  }
  apps::fit_vocabulary(config, *data.tokenizer);
  const auto model = base ? base->model : apps::make_new_model(config);
  const apps::Adaptation adaptation = apps::read_adaptation(config);
  const std::string base_hash = base && adaptation.trains_part() ? content_hash(*model) : "";
  adaptation.apply_to(*model);
  apps::weigh_balancing_loss(config, *model);
  const auto save = [tokenizer = data.tokenizer,
                     source = base ? model->source_config : ""](const std::string& folder) {
    if (apps::holds_run(folder)) require_same_tokens(folder, *tokenizer);
    tokenizer->save(folder);
    if (!source.empty()) replace_file(folder + "/" + apps::kRunModelFile, source);
  };
  Task task{.model = model,
            .loss = next_token_loss(model, data.training),
            .data_hash = data.training->hash(),
            .description = apps::describe_model(config, *model) + data.description,
            .save = save,
            .base_hash = base_hash};
  if (base && base_hash.empty()) task.start_hash = [model] { return content_hash(*model); };
  if (data.validation) {
    task.validation_loss = next_token_loss(model, data.validation);
    task.validation_samples = data.validation->size();
    task.data_hash += "-" + data.validation->hash();
  }
  return task;
}

TextModel load_text_model(const std::string& model) {
  const apps::SavedModel saved = apps::read_plain_model(model);
  return {.model = saved.model,
          .tokenizer = tokenizer_of_model(saved.folder, saved.model->vocab()),
          .context = saved.run ? saved.run->context : saved.model->context()};
}

}  // namespace lockstep
