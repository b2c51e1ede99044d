#include <filesystem>

#include "apps/text/sections.hpp"
#include "lockstep/nn/models/gpt2.hpp"
#include "nn/hub/cache.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

// Far beyond any model, and small enough that no count of elements overflows.
constexpr int64_t kMaxLayers = 10'000;
constexpr int64_t kMaxWidth = 1'000'000;
constexpr int64_t kMaxTokens = 100'000'000;

const RegisterKeys keys{
    {"model.from", KeyKind::recipe, ValueType::one_of({"none"}) | model_name_or_folder(), "none",
     "A model to start from. It brings its shape, its weights and its tokenizer."},
    {"model.type",
     KeyKind::recipe,
     ValueType::one_of({"gpt2"}),
     "gpt2",
     "The architecture.",
     {"llama"}},
    {"model.layers", KeyKind::recipe, ValueType::integer(1, kMaxLayers), "4", "Blocks."},
    {"model.heads", KeyKind::recipe, ValueType::integer(1, kMaxWidth), "4",
     "Attention heads. Their number divides the width."},
    {"model.width", KeyKind::recipe, ValueType::integer(1, kMaxWidth), "128",
     "Features of each token."},
    {"model.ff_width", KeyKind::recipe,
     ValueType::one_of({"auto"}) | ValueType::integer(1, 4 * kMaxWidth), "auto",
     "Features inside a feed-forward layer; auto is four times the width."},
    {"model.context", KeyKind::recipe, ValueType::integer(1, kMaxTokens), "64",
     "Tokens in a sample."},
    {"model.vocab", KeyKind::recipe,
     ValueType::one_of({"auto"}) | ValueType::integer(1, kMaxTokens), "auto",
     "Rows of the embedding: auto for the tokenizer's size, or more."},
    {"model.dropout", KeyKind::recipe, ValueType::number(0, 1), "0",
     "The probability of dropping an activation or an attention weight in training."},
};

}  // namespace

ValueType model_name_or_folder() {
  return {"a folder or a Hugging Face name",
          [](const std::string& item, const std::string& folder) {
            auto path = ValueType::path().parse(item, folder);
            std::error_code error;
            if (hub::is_model_name(item) && !std::filesystem::is_directory(*path, error))
              path = item;
            return path;
          }};
}

void check_model_shape(const Config& config) {
  const int64_t width = config.integer("model.width");
  const int64_t heads = config.integer("model.heads");
  if (width % heads == 0) return;
  config.reject("model.heads",
                fmt::format("must divide the width: {}. Change the heads, or make the width {}.",
                            config.describe("model.width"), (width / heads + 1) * heads));
}

std::shared_ptr<LanguageModel> make_model(Config& config, const Tokenizer& tokenizer) {
  check_model_shape(config);
  if (config.is("model.vocab", "auto")) {
    config.resolve("model.vocab", std::to_string(tokenizer.vocab_size()));
  }
  if (config.integer("model.vocab") < tokenizer.vocab_size()) {
    config.reject("model.vocab",
                  fmt::format("the tokenizer has {} tokens. Use auto, or at least so many.",
                              tokenizer.vocab_size()));
  }
  const bool derives_ff_width = config.is("model.ff_width", "auto");
  auto model = std::make_shared<GPT2>(
      GPT2Options{.layers = config.integer("model.layers"),
                  .heads = config.integer("model.heads"),
                  .width = config.integer("model.width"),
                  .ff_width = derives_ff_width ? 0 : config.integer("model.ff_width"),
                  .context = config.integer("model.context"),
                  .vocab = config.integer("model.vocab"),
                  .dropout = config.number("model.dropout")});
  config.resolve("model.ff_width", std::to_string(model->options().ff_width));
  return model;
}

std::string describe_model(const Config& config, const LanguageModel& model) {
  int64_t parameters = 0;
  for (const Tensor& parameter : model.parameters()) parameters += parameter.numel();
  return fmt::format("model: {} with {} parameters, context {}, vocabulary {}\n",
                     config.text("model.type"), parameters, model.context(), model.vocab());
}

}  // namespace lockstep::apps
