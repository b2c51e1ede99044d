// Runs a model over the tokens that it has not read yet, of many texts at once.
#pragma once

#include <span>

#include "lockstep/data/tokenizer.hpp"
#include "lockstep/models/language_model.hpp"
#include "models/layers/ragged_batch.hpp"

namespace lockstep {
class DecoderStack;
}

namespace lockstep::generation {

struct CachedText {
  std::vector<Token> tokens;
  layers::TextCache cache;
  KeyValueCache lone_cache;  // in its place, with a model that reads one text at a time
};

class TextReader {
 public:
  explicit TextReader(LanguageModel& model);

  /// Whether the cache of a text of `held` tokens can be cloned, and is then continued to `total`
  /// with the bits that reading all at once gives.
  bool can_share(int64_t held, int64_t total) const;

  /// The features [texts, width] of each text's last token, which must be unread. Of a text that is
  /// longer than the context, the model sees the end.
  Tensor read(std::span<CachedText* const> texts);

 private:
  struct Unread {
    CachedText* text;
    int64_t held;
    int64_t count;
    int64_t total() const { return held + count; }
  };

  bool turns_alike(int64_t length, int64_t other) const;
  Unread unread_of(CachedText& text) const;
  Tensor read_pass(const std::vector<Unread>& pass);

  LanguageModel& model_;
  /// A user's model may know nothing of ragged batches, and so reads one text at a time.
  bool takes_batches_;
  const DecoderStack* stack_ = nullptr;  // where rotations may depend on a text's length
};

/// A model's output layer at a temperature, with the arithmetic of training.
class OutputHead {
 public:
  OutputHead(const LanguageModel& model, double temperature);

  /// fp32 [rows, vocab], before any soft cap.
  Tensor products(const Tensor& features) const;
  Tensor logits(const Tensor& products) const;
  /// Of one token for each row. It overwrites `products`.
  std::vector<float> log_probabilities(const Tensor& products,
                                       const std::vector<Token>& tokens) const;

 private:
  Tensor weight_;
  LogitOptions options_;
};

}  // namespace lockstep::generation
