// The `model` section of a config. Its keys are resolved as the model and the data become known.
#pragma once

#include "apps/text/saved_model.hpp"
#include "lockstep/data/tokenizer.hpp"

namespace lockstep::apps {

/// For a key that names a MODEL: a folder, which becomes absolute, or else a Hugging Face name.
ValueType model_name_or_folder();

/// The model that `model.from` names, if any. It resolves the shape's keys as far as that can be
/// done before the data is read.
std::optional<SavedModel> read_base_model(Config& config);
/// Returns a note, or nothing. `largest_token` is the data's.
std::string fit_vocabulary(Config& config, const Tokenizer& tokenizer, Token largest_token);
/// The model itself, unless `model.vocab` asks for more rows than it has.
std::shared_ptr<LanguageModel> grown_to_vocabulary(const Config& config,
                                                   const std::shared_ptr<LanguageModel>& model,
                                                   double dropout);
/// With the config's own dropout, unless one is given.
std::shared_ptr<LanguageModel> make_new_model(Config& config, std::optional<double> dropout = {});

void weigh_balancing_loss(const Config& config, LanguageModel& model);
/// Applies `model.ff_piece`.
void cut_feed_forward(const Config& config, LanguageModel& model);
/// Refuses a `model.quantize` that has found nothing to quantize in the model.
void require_quantized(const Config& config, const ModuleBase& model);

std::string describe_model(const Config& config, const LanguageModel& model);

}  // namespace lockstep::apps
