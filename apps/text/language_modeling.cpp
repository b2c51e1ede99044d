#include "lockstep/apps/language_modeling.hpp"

#include "apps/text/adaptation.hpp"
#include "apps/text/model_settings.hpp"
#include "apps/text/objective_choice.hpp"
#include "apps/text/row_data.hpp"
#include "apps/text/tokenizer_choice.hpp"
#include "apps/train/run_file.hpp"
#include "data/chat/chat_writer.hpp"
#include "lockstep/models/tokenizer_folder.hpp"
#include "lockstep/nn/quantize.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/file.hpp"

namespace lockstep {
namespace {

Task::Loss loss_on_tokens(const std::shared_ptr<TokenObjective>& objective,
                          const std::shared_ptr<Samples>& samples, bool validates) {
  return [=](const MicroBatch& micro) {
    const TokenBatch batch = samples->load(micro.first_sample, micro.size);
    micro.set_weight(batch.weight);
    return validates ? objective->validation_loss(batch) : objective->loss(batch);
  };
}

Task::Loss loss_on_rows(const std::shared_ptr<RowObjective>& objective,
                        const std::shared_ptr<const apps::RowData>& rows,
                        const std::shared_ptr<Samples>& samples, bool validates) {
  return [=](MicroBatch micro) {
    std::vector<Example> examples = apps::examples_in(*rows, *samples, micro);
    micro.set_weight(static_cast<double>(examples.size()));
    if (examples.empty()) {  // it counts for nothing, but a static graph must still be run
      examples.push_back(rows->examples->at(0));
      micro.weight_slot = nullptr;
    }
    return validates ? objective->validation_loss(micro, examples)
                     : objective->loss(micro, examples);
  };
}

auto token_counter(const std::shared_ptr<Samples>& data) {
  return [data](int64_t first_sample, int64_t count) {
    int64_t tokens = 0;
    for (int64_t i = 0; i < count; ++i) tokens += data->length(first_sample + i);
    return tokens;
  };
}

std::optional<Token> find_answer_end(const Tokenizer& tokenizer, const CorpusOptions& options,
                                     std::string& notes) {
  const std::vector<Token> ends = apps::end_tokens_of(tokenizer, options);
  if (ends.size() > (tokenizer.end_token() ? 1 : 0)) return ends.back();
  notes +=
      "warning: no token ends an answer in this chat format, so the model cannot learn to stop. "
      "End answers with the end token, or add the format's mark with model.add_tokens.\n";
  return std::nullopt;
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
  const std::shared_ptr<Objective> objective = apps::make_objective(config);
  const auto of_rows = std::dynamic_pointer_cast<RowObjective>(objective);
  const auto of_tokens = std::dynamic_pointer_cast<TokenObjective>(objective);
  if (!of_rows && !of_tokens) fail("an objective must derive from TokenObjective or RowObjective");
  const std::optional<apps::SavedModel> base = apps::read_base_model(config);
  const apps::DataSettings settings = apps::read_data_settings(config);
  const auto rows = std::make_shared<const apps::RowData>(
      of_rows ? apps::read_row_data(settings, *of_rows) : apps::RowData{apps::read_data(settings)});
  const apps::TextData& data = rows->data;
  const auto loss_on = [&](const std::shared_ptr<Samples>& samples, bool validates) {
    return of_rows ? loss_on_rows(of_rows, rows, samples, validates)
                   : loss_on_tokens(of_tokens, samples, validates);
  };
  const Tokenizer& tokenizer = *data.tokenizer;
  if (!is_absent(tokenizer) && reads_clock(tokenizer, settings.corpus)) {
    config.resolve("data.chat_date", settings.corpus.chat_date);
  }
  std::string notes = data.warnings + apps::fit_vocabulary(config, tokenizer, data.largest_token);
  const auto model =
      base ? apps::grown_to_vocabulary(config, base->model, config.number("model.dropout"))
           : apps::make_new_model(config);
  const std::optional<Token> answer_end =
      data.has_chats ? find_answer_end(tokenizer, settings.corpus, notes) : std::nullopt;
  notes += apps::resolve_trained_modules(config, *model, tokenizer, answer_end,
                                         base && model != base->model);
  const apps::Adaptation adaptation = apps::read_adaptation(config);
  const std::string base_hash = base && adaptation.trains_part() ? content_hash(*base->model) : "";
  adaptation.apply_to(*model);
  apps::weigh_balancing_loss(config, *model);
  apps::cut_feed_forward(config, *model);
  const auto save = [tokenizer = data.tokenizer,
                     source = base ? model->source_config : ""](const std::string& folder) {
    if (apps::holds_run(folder)) require_same_tokens(folder, *tokenizer);
    tokenizer->save(folder);
    if (!source.empty()) replace_file(folder + "/" + apps::kRunModelFile, source);
  };
  Task task{.model = model,
            .loss = loss_on(data.training, false),
            .data_hash = data.training->hash(),
            .description = data.description + notes,
            .save = save,
            .base_hash = base_hash,
            .epoch_samples = data.training->size(),
            .static_graph = true,
            .activation_elements = data.training->length(0) * config.integer("model.width")};
  if (of_tokens) task.count_tokens = token_counter(data.training);
  if (base && base_hash.empty()) task.start_hash = [model] { return content_hash(*model); };
  for (const apps::DataPart& set : data.validation) {
    task.validation_sets.push_back(
        {set.name, loss_on(set.samples, true), set.samples->size(), set.weight});
    task.data_hash += "-" + set.samples->hash();
  }
  if (task.validation_sets.size() == 1) {
    task.validation_loss = task.validation_sets[0].loss;
    task.validation_samples = task.validation_sets[0].samples;
    task.validation_sets.clear();
  }
  ObjectiveSetup setup{config, model, data.tokenizer, rows->examples, {}, task};
  if (const auto end = tokenizer.end_token()) setup.end_tokens.push_back(*end);
  if (answer_end) setup.end_tokens.push_back(*answer_end);
  objective->set_up(setup);
  apps::refuse_unread_objective_keys(config);
  if (task.frozen_models.empty()) apps::require_quantized(config, *model);
  task.description = apps::describe_model(config, *model) + task.description;
  return task;
}

TextModel load_text_model(const std::string& model) { return load_text_model(model, "latest"); }

TextModel load_text_model(const std::string& model, const std::string& step) {
  const apps::SavedModel saved = apps::read_saved_model(model, step);
  if (quantization_of(*saved.model) == Quantization::none) apps::make_plain(*saved.model);
  return {.model = saved.model,
          .tokenizer = apps::tokenizer_as_trained(saved.folder, saved.model->vocab()),
          .context = saved.run ? saved.run->context : saved.model->context()};
}

}  // namespace lockstep
