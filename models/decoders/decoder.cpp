#include "models/decoders/decoder.hpp"

#include <algorithm>
#include <cmath>

#include "lockstep/autograd/metric.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/models/pretrained.hpp"
#include "models/layers/balance.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

Decoder::Decoder(const DecoderOptions& options, ConfigFile description)
    : options_(options), description_(std::move(description)), stack_(*this, options) {}

bool Decoder::has_experts() const {
  return std::ranges::any_of(options_.blocks,
                             [](const auto& block) { return block.mixture.has_value(); });
}

Tensor Decoder::loss_at(const Tensor& tokens, const Tensor& targets, const Positions& positions) {
  std::vector<layers::Routing> routings;
  Tensor loss = cross_entropy_of(
      stack_.features(tokens, positions, is_training() ? &routings : nullptr), targets);
  if (routings.empty()) return loss;
  const layers::Balance balance = layers::balance_of(routings, targets);
  record_metric("balancing_loss", balance.loss);
  record_metric("expert_load", balance.load);
  return balancing_weight() == 0 ? loss : loss + balance.loss * balancing_weight();
}

std::optional<double> balancing_weight(const LanguageModel& model) {
  const auto* decoder = dynamic_cast<const Decoder*>(&model);
  if (decoder == nullptr || !decoder->has_experts()) return std::nullopt;
  return decoder->balancing_weight();
}

void set_balancing_weight(LanguageModel& model, double weight) {
  if (!(weight >= 0) || !std::isfinite(weight)) {
    fail<InputError>("the weight of the balancing loss is {}. Make it finite and at least 0.",
                     weight);
  }
  if (balancing_weight(model)) return dynamic_cast<Decoder&>(model).set_balancing_weight(weight);
  if (weight > 0) fail<InputError>("this model has no experts to balance. Leave the weight out.");
}

}  // namespace lockstep
