#pragma once

#include "lockstep/models/language_model.hpp"
#include "models/config_file.hpp"
#include "models/decoders/decoder_stack.hpp"

namespace lockstep {

/// The model of every family that Llama's options cannot express.
class Decoder : public LanguageModel {
 public:
  /// `description` holds the keys of config.json that the options were read from.
  Decoder(const DecoderOptions& options, ConfigFile description);

  const ConfigFile& description() const { return description_; }
  const DecoderStack& stack() const { return stack_; }
  const DecoderOptions& options() const { return options_; }
  bool has_experts() const;
  double balancing_weight() const { return options_.balancing_weight; }
  void set_balancing_weight(double weight) { options_.balancing_weight = weight; }

  int64_t context() const override { return options_.context; }
  bool keeps_cache(int64_t held, int64_t total) const override {
    return stack_.keeps_cache(held, total);
  }

 protected:
  Tensor features(const Tensor& tokens, const Positions& positions) override {
    return stack_.features(tokens, positions);
  }
  Tensor head_weight() const override { return stack_.head_weight(); }
  LogitOptions logit_options() const override {
    return {options_.logit_scale, options_.logit_softcap};
  }
  Tensor loss_at(const Tensor& tokens, const Tensor& targets, const Positions& positions) override;

 private:
  DecoderOptions options_;
  ConfigFile description_;
  DecoderStack stack_;
};

}  // namespace lockstep
