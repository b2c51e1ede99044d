#include "models/families/mixture_keys.hpp"

#include "runtime/fail.hpp"

namespace lockstep {

layers::MixtureOptions read_mixture(const ConfigFile& config, const FeedForwardOptions& expert,
                                    int64_t usual_count) {
  constexpr int64_t kMaxExpertsInModel = 100'000;
  const char* count_key = config.has("num_experts") ? "num_experts" : "num_local_experts";
  const int64_t experts = read_size(config, count_key, usual_count);
  if (experts * read_layer_count(config, "num_hidden_layers") > kMaxExpertsInModel) {
    config.reject(count_key, fmt::format("all layers together may have at most {} experts.",
                                         kMaxExpertsInModel));
  }
  const int64_t chosen = read_size(config, "num_experts_per_tok");
  if (chosen > experts)
    config.reject("num_experts_per_tok", fmt::format("there are only {} experts.", experts));
  return {.expert = expert, .experts = experts, .chosen = chosen};
}

double read_balancing_weight(const ConfigFile& config) {
  const double weight = config.number("router_aux_loss_coef");
  if (weight < 0) config.reject("router_aux_loss_coef", "cannot be negative.");
  return config.flag("output_router_logits", false) ? weight : 0;
}

void fit_new_mixture(ConfigFile& config) {
  config.set("num_local_experts", int64_t{8});
  config.set("num_experts_per_tok", int64_t{2});
  config.set("output_router_logits", true);
}

}  // namespace lockstep
