#include "models/generation/text_reader.hpp"

#include <typeinfo>

#include "autograd/ops/product.hpp"
#include "kernels/loss/output_loss.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/embedding.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/models/llama.hpp"
#include "models/decoders/decoder.hpp"

namespace lockstep::generation {
namespace {

/// Names the members that a subclass supplies.
struct ModelParts : LanguageModel {
  using LanguageModel::features;
  using LanguageModel::head_weight;
  using LanguageModel::logit_options;
};

/// It bounds the activations, unless one text alone has more.
constexpr int64_t kTokensInPass = 1024;

Tensor indices_on(Device device, const std::vector<int64_t>& values) {
  return from_memory(values.data(), {std::ssize(values)}, DType::int64, device);
}

}  // namespace

TextReader::TextReader(LanguageModel& model)
    : model_(model),
      takes_batches_(typeid(model) == typeid(Decoder) || typeid(model) == typeid(Llama) ||
                     typeid(model) == typeid(GPT2)) {
  if (const auto* decoder = dynamic_cast<const Decoder*>(&model)) stack_ = &decoder->stack();
}

bool TextReader::turns_alike(int64_t length, int64_t other) const {
  return stack_ == nullptr || stack_->turns_alike(length, other);
}

bool TextReader::can_share(int64_t held, int64_t total) const {
  return takes_batches_ && held > 0 && held < total && turns_alike(held, total);
}

TextReader::Unread TextReader::unread_of(CachedText& text) const {
  const int64_t length = std::ssize(text.tokens);
  int64_t held = takes_batches_ ? text.cache.length : text.lone_cache.length();
  // Once the window slides, every token has another position and sees other tokens.
  if (length > model_.context() || !model_.keeps_cache(held, length)) {
    text.cache = {};
    text.lone_cache.clear();
    held = 0;
  }
  return {&text, held, std::min(length, model_.context()) - held};
}

Tensor TextReader::read(std::span<CachedText* const> texts) {
  std::vector<Tensor> results;
  std::vector<Unread> pass;
  int64_t tokens = 0;
  for (CachedText* text : texts) {
    const Unread unread = unread_of(*text);
    if (!pass.empty() && (!takes_batches_ || tokens + unread.count > kTokensInPass ||
                          !turns_alike(pass[0].total(), unread.total()))) {
      results.push_back(read_pass(pass));
      pass.clear();
      tokens = 0;
    }
    pass.push_back(unread);
    tokens += unread.count;
  }
  results.push_back(read_pass(pass));
  return results.size() == 1 ? results[0] : cat(results);
}

Tensor TextReader::read_pass(const std::vector<Unread>& pass) {
  std::vector<int64_t> tokens;
  std::vector<int64_t> indices;
  std::vector<int64_t> lasts;
  layers::RaggedBatch batch;
  for (const auto& [text, held, count] : pass) {
    batch.runs.push_back({&text->cache, std::ssize(tokens), count});
    tokens.insert(tokens.end(), text->tokens.end() - count, text->tokens.end());
    for (int64_t i = 0; i < count; ++i) indices.push_back(held + i);
    lasts.push_back(std::ssize(tokens) - 1);
  }
  const Device device = (model_.*&ModelParts::head_weight)().device();
  const Positions positions{.indices = indices_on(device, indices),
                            .cache = takes_batches_ ? nullptr : &pass[0].text->lone_cache,
                            .batch = takes_batches_ ? &batch : nullptr};
  const Tensor row = indices_on(device, tokens).unsqueeze(0);
  const Tensor features = (model_.*&ModelParts::features)(row, positions)[0];
  for (const layers::RaggedBatch::Run& run : batch.runs) run.cache->length += run.count;
  return lasts.size() == tokens.size() ? features : embedding(indices_on(device, lasts), features);
}

OutputHead::OutputHead(const LanguageModel& model, double temperature)
    : weight_((model.*&ModelParts::head_weight)()),
      options_((model.*&ModelParts::logit_options)()) {
  options_.scale /= temperature;
  options_.softcap /= temperature;
}

Tensor OutputHead::products(const Tensor& features) const {
  const Tensor scaled = options_.scale == 1 ? features : features * options_.scale;
  Tensor result = empty({features.size(0), weight_.size(0)}, DType::float32, features.device());
  multiply_into(result, scaled.to(weight_.dtype()), weight_.t());
  return result;
}

Tensor OutputHead::logits(const Tensor& products) const {
  const double cap = options_.softcap;
  return cap > 0 ? tanh(products * (1 / cap)) * cap : products;
}

std::vector<float> OutputHead::log_probabilities(const Tensor& products,
                                                 const std::vector<Token>& tokens) const {
  const Device device = products.device();
  const Tensor losses = empty({products.size(0)}, DType::float32, device);
  kernels::launch(device,
                  kernels::RowCrossEntropy{
                      .logits = acquire(products),
                      .targets = acquire(indices_on(device, {tokens.begin(), tokens.end()})),
                      .ignore_index = -1,
                      .losses = acquire(losses),
                      .factor = acquire(ones({}, DType::float32, device)),
                      .softcap = static_cast<float>(options_.softcap)});
  std::vector<float> result =
      device == Device::meta ? std::vector<float>(tokens.size()) : losses.to_vector<float>();
  for (float& value : result) value = -value;
  return result;
}

}  // namespace lockstep::generation
