#include "apps/text/saved_model.hpp"

#include "apps/text/adaptation.hpp"
#include "apps/text/data_settings.hpp"
#include "apps/text/model_settings.hpp"
#include "apps/train/run_file.hpp"
#include "apps/train/saved_steps.hpp"
#include "data/chat/chat_writer.hpp"
#include "lockstep/models/hub.hpp"
#include "lockstep/models/tokenizer_folder.hpp"
#include "lockstep/nn/fine_tuning.hpp"
#include "models/file_names.hpp"
#include "models/formats/adapter_folder.hpp"
#include "models/formats/classifier_head.hpp"
#include "models/note.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

TrainedAs read_trained_as(const Config& config, const Adaptation& adaptation) {
  TrainedAs run{.context = config.integer("model.context"),
                .has_adapters = adaptation.lora.has_value(),
                .base_key = {config, "model.from"},
                .base_step = config.text("model.step"),
                .continues_adapter = adaptation.continues};
  if (!config.is("model.from", "none")) run.base = config.text("model.from");
  return run;
}

/// `depth` counts the runs that led here, each of which started from the next.
SavedModel read(const std::string& model, const std::string& step, double dropout, int depth) {
  constexpr int kMaxDepth = 64;
  SavedModel saved;
  saved.folder = find_model(model, ModelFiles::without_weights);
  if (!holds_run(saved.folder)) {
    if (step != "latest")
      fail<InputError>("{} is no run folder, so it has no step {}. Leave the step out.", model,
                       step);
    saved.model = is_file(saved.folder + "/" + kAdapterConfigFile)
                      ? read_adapter_folder(saved.folder, dropout)
                      : load_pretrained(model, dropout);
    return saved;
  }
  Config config = read_run_config(saved.folder);
  const Adaptation adaptation = read_adaptation(config);
  TrainedAs& run = saved.run.emplace(read_trained_as(config, adaptation));
  if (!run.base) {
    saved.model = make_new_model(config, dropout);
  } else if (const std::string hash = read_base_hash(saved.folder); hash.empty()) {
    saved.model = model_from_config(saved.folder + "/" + kRunModelFile, dropout);
  } else {
    if (depth == kMaxDepth) run.base_key.reject("that leads back to this run. Name its base.");
    saved.model = read(*run.base, run.base_step, dropout, depth + 1).model;
    if (!adaptation.continues) make_plain(*saved.model);
    if (content_hash(*saved.model) != hash) {
      run.base_key.reject(
          "that base model has changed since the run was trained, and the run holds only "
          "the weights that it trained. Restore the base, or name a copy of it there.");
    }
    run.has_grown = config.integer("model.vocab") > saved.model->vocab();
    saved.model = grown_to_vocabulary(config, saved.model, dropout);
  }
  adaptation.apply_to(*saved.model);
  if (config.is("objective.type", "classify"))
    add_classifier_head(*saved.model, config.items("objective.labels"));
  load_run_weights(saved.folder, step, *saved.model);
  return saved;
}

}  // namespace

SavedModel read_saved_model(const std::string& model, const std::string& step, double dropout) {
  return read(model, step, dropout, 0);
}

void make_plain(LanguageModel& model) {
  if (classifier_head_of(model) != nullptr) {
    note("the run trained a classifier, whose head is left out here. `lockstep predict` uses it.");
    remove_classifier_head(model);
  }
  dequantize(model);
  merge_lora(model);
  model.requires_grad_();
}

std::shared_ptr<Tokenizer> tokenizer_as_trained(const std::string& folder, int64_t vocab_size) {
  std::shared_ptr<Tokenizer> tokenizer = tokenizer_of_model(folder, vocab_size);
  if (!holds_run(folder)) return tokenizer;
  // A run of data version 1 has its format in its config alone.
  const CorpusOptions options = read_corpus_options(read_run_config(folder));
  if (options.version > 1) return tokenizer;
  if (options.chat_format.starts_with('/') && !is_file(options.chat_format)) {
    note(fmt::format(
        "{}, the chat format of the run in {}, is gone, so the model's own template applies.",
        options.chat_format, folder));
    return tokenizer;
  }
  return with_chats_of(tokenizer, options);
}

std::vector<Token> end_tokens_of(const Tokenizer& tokenizer, const CorpusOptions& options) {
  std::vector<Token> tokens;
  if (is_absent(tokenizer)) return tokens;
  if (const auto end = tokenizer.end_token()) tokens.push_back(*end);
  if (options.chat_format == "auto" && tokenizer.chat_template().source.empty()) return tokens;
  try {
    if (const auto end = answer_end_token(*make_chat_writer(tokenizer, options), tokenizer))
      tokens.push_back(*end);
  } catch (const InputError& error) {
    note(fmt::format("the token that ends an answer is not known: {}", error.what()));
  }
  return tokens;
}

}  // namespace lockstep::apps
