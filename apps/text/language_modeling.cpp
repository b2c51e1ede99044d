#include "lockstep/apps/language_modeling.hpp"

#include "apps/text/sections.hpp"
#include "apps/train/checkpoints.hpp"
#include "apps/train/run_folder.hpp"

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

}  // namespace

Task language_modeling_task(Config& config) {
  apps::check_model_shape(config);
  const apps::TextData data = apps::read_data(config);
  const auto model = apps::make_model(config, *data.tokenizer);
  Task task{.model = model,
            .loss = next_token_loss(model, data.training),
            .data_hash = data.training->hash(),
            .description = apps::describe_model(config, *model) + data.description,
            .save = [tokenizer = data.tokenizer](const auto& folder) { tokenizer->save(folder); }};
  if (data.validation) {
    task.validation_loss = next_token_loss(model, data.validation);
    task.validation_samples = data.validation->size();
    task.data_hash += "-" + data.validation->hash();
  }
  return task;
}

TextModel load_text_model(const std::string& folder) {
  Config config = apps::read_run_config(folder);
  TextModel loaded{.tokenizer = load_tokenizer(folder)};
  loaded.model = apps::make_model(config, *loaded.tokenizer);
  apps::load_run_weights(folder, *loaded.model);
  return loaded;
}

}  // namespace lockstep
