#include "apps/text/saved_model.hpp"

#include "apps/text/adaptation.hpp"
#include "apps/text/model_settings.hpp"
#include "apps/train/checkpoints.hpp"
#include "apps/train/run_folder.hpp"
#include "lockstep/models/hub.hpp"
#include "lockstep/nn/fine_tuning.hpp"

namespace lockstep::apps {
namespace {

SavedModel made_plain(SavedModel saved) {
  merge_lora(*saved.model);
  saved.model->requires_grad_();
  return saved;
}

TrainedAs read_trained_as(const Config& config, const Adaptation& adaptation) {
  TrainedAs run{.context = config.integer("model.context"),
                .has_adapters = adaptation.lora.has_value(),
                .base_key = {config, "model.from"}};
  if (!config.is("model.from", "none")) run.base = config.text("model.from");
  return run;
}

/// `depth` counts the runs that led here, each of which started from the next.
SavedModel read(const std::string& model, double dropout, int depth) {
  constexpr int kMaxDepth = 64;
  SavedModel saved;
  saved.folder = find_model(model, ModelFiles::without_weights);
  if (!holds_run(saved.folder)) {
    saved.model = load_pretrained(model, dropout);
    return saved;
  }
  Config config = read_run_config(saved.folder);
  const Adaptation adaptation = read_adaptation(config);
  const TrainedAs& run = saved.run.emplace(read_trained_as(config, adaptation));
  if (!run.base) {
    saved.model = make_new_model(config, dropout);
  } else if (const std::string hash = read_base_hash(saved.folder); hash.empty()) {
    saved.model = model_from_config(saved.folder + "/" + kRunModelFile, dropout);
  } else {
    if (depth == kMaxDepth) run.base_key.reject("that leads back to this run. Name its base.");
    saved.model = made_plain(read(*run.base, dropout, depth + 1)).model;
    if (content_hash(*saved.model) != hash) {
      run.base_key.reject(
          "that base model has changed since the run was trained, and the run holds only "
          "the weights that it trained. Restore the base, or name a copy of it there.");
    }
  }
  adaptation.apply_to(*saved.model);
  load_run_weights(saved.folder, *saved.model);
  return saved;
}

}  // namespace

SavedModel read_saved_model(const std::string& model, double dropout) {
  return read(model, dropout, 0);
}

SavedModel read_plain_model(const std::string& model, double dropout) {
  return made_plain(read(model, dropout, 0));
}

}  // namespace lockstep::apps
