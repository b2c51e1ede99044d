#include "apps/text/model_settings.hpp"

#include <algorithm>
#include <filesystem>

#include "apps/text/adaptation.hpp"
#include "apps/train/run_file.hpp"
#include "apps/train/saved_steps.hpp"
#include "lockstep/models/hub.hpp"
#include "lockstep/nn/quantize.hpp"
#include "models/formats/adapter_folder.hpp"
#include "models/formats/bitsandbytes.hpp"
#include "models/formats/token_tables.hpp"
#include "models/layers/feed_forward.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

// Far beyond any model, and small enough that no count of elements overflows.
constexpr int64_t kMaxLayers = 10'000;
constexpr int64_t kMaxWidth = 1'000'000;
constexpr int64_t kMaxTokens = 100'000'000;
// A loaded model may allow a context far beyond what fits in memory.
constexpr int64_t kLongestDefaultContext = 1024;

/// Families register in any order, so they are looked up only once a value is read.
ValueType family_name() {
  return {"gpt2, llama or another family",
          [](const std::string& item, const std::string&) {
            return is_model_type(item) ? std::optional(item) : std::nullopt;
          },
          {"gpt2", "llama"}};
}

ValueType size_or_auto(int64_t most) {
  return ValueType::one_of({"auto"}) | ValueType::integer(1, most);
}

const RegisterKeys model_keys{
    {"model.from", KeyKind::recipe, ValueType::one_of({"none"}) | model_name_or_folder(), "none",
     "A model to start from. It brings its type, its shape, its weights and its tokenizer."},
    {"model.step", KeyKind::recipe, step_type(), "latest",
     "Which checkpoint, if model.from is a run."},
    {"model.add_tokens", KeyKind::recipe, ValueType::text("a token's text").list(), "none",
     "New tokens for the tokenizer; none for none. The embedding and the head grow to hold them."},
    {"model.type", KeyKind::recipe, family_name(), "gpt2", "The architecture."},
    {"model.layers", KeyKind::recipe, ValueType::integer(1, kMaxLayers), "4", "Blocks."},
    {"model.heads", KeyKind::recipe, ValueType::integer(1, kMaxWidth), "4",
     "Attention heads. Their number divides the width."},
    {"model.kv_heads", KeyKind::recipe, size_or_auto(kMaxWidth), "auto",
     "Heads of keys and values, but not in gpt2. Their number divides the heads; auto is as many."},
    {"model.width", KeyKind::recipe, ValueType::integer(1, kMaxWidth), "128",
     "Features of each token."},
    {"model.ff_width", KeyKind::recipe, size_or_auto(4 * kMaxWidth), "auto",
     "Features inside a feed-forward layer; auto is four times the width in gpt2, and else 8/3 of "
     "it, rounded up to a multiple of 64."},
    {"model.context", KeyKind::recipe, ValueType::integer(1, kMaxTokens), "64",
     "Tokens in a sample. With model.from, the default is that model's, but at most 1024."},
    {"model.vocab", KeyKind::recipe, size_or_auto(kMaxTokens), "auto",
     "Rows of the embedding: auto for the tokenizer's size or a loaded model's own, or more."},
    {"model.tie_embeddings", KeyKind::recipe, ValueType::one_of({"auto"}) | ValueType::boolean(),
     "auto",
     "Whether the output layer is the embedding; auto is the family's habit. gpt2 has no choice."},
    {"model.dropout", KeyKind::recipe, ValueType::number(0, 1), "0",
     "The probability of dropping an attention weight in training, and in gpt2 an activation too."},
    {"model.ff_piece", KeyKind::recipe, ValueType::integer(0, kMaxTokens), "0",
     "Above 0, feed-forward layers take this many tokens of each sample at a time, which saves "
     "memory in long contexts."},
    {"model.balancing_loss", KeyKind::recipe, ValueType::one_of({"auto"}) | ValueType::number(0, 1),
     "auto",
     "In a mixture of experts, the weight of the loss that evens out their use. auto is the "
     "model's router_aux_loss_coef if it is new or its config sets output_router_logits, and else "
     "0."},
};

/// But for the context, which may be shorter than the model's.
constexpr std::pair<const char*, int64_t ModelShape::*> kSizes[] = {
    {"model.layers", &ModelShape::layers},     {"model.heads", &ModelShape::heads},
    {"model.kv_heads", &ModelShape::kv_heads}, {"model.width", &ModelShape::width},
    {"model.ff_width", &ModelShape::ff_width}, {"model.vocab", &ModelShape::vocab}};

/// Resolves the keys of the shape, and refuses those that say otherwise.
void take_shape(Config& config, const LanguageModel& model) {
  const ModelShape shape = shape_of(model);
  const auto take = [&](const std::string& key, const std::string& value) {
    if (config.is_set(key) && !config.is(key, "auto") && !config.is(key, value)) {
      config.reject(key, fmt::format("the model has {}: {}. Remove the key.", value,
                                     config.describe("model.from")));
    }
    config.resolve(key, value);
  };
  take("model.type", shape.type);
  take("model.tie_embeddings", shape.tie_embeddings == true ? "true" : "false");
  for (const auto& [key, size] : kSizes) {
    const bool grows =
        size == &ModelShape::vocab && config.is_number(key) && config.integer(key) > shape.vocab;
    if (shape.*size != 0 && !grows) take(key, std::to_string(shape.*size));
  }
}

void check_gpt2_options(const Config& config) {
  if (config.is_number("model.kv_heads") &&
      !config.is("model.kv_heads", config.text("model.heads"))) {
    config.reject("model.kv_heads", "gpt2 has no grouped queries. Remove it, or use llama.");
  }
  if (config.is("model.tie_embeddings", "false")) {
    config.reject("model.tie_embeddings", "gpt2 always ties them. Remove it, or use llama.");
  }
}

void check_shape(const Config& config) {
  const int64_t width = config.integer("model.width");
  const int64_t heads = config.integer("model.heads");
  if (width % heads != 0) {
    config.reject("model.heads",
                  fmt::format("must divide the width: {}. Change the heads, or make the width {}.",
                              config.describe("model.width"), (width / heads + 1) * heads));
  }
  if (config.is_number("model.kv_heads") && heads % config.integer("model.kv_heads") != 0) {
    config.reject("model.kv_heads", fmt::format("must divide the heads: {}. Use a divisor.",
                                                config.describe("model.heads")));
  }
}

}  // namespace

ValueType model_name_or_folder() {
  return {"a folder or a Hugging Face name",
          [](const std::string& item, const std::string& folder) {
            auto path = ValueType::path().parse(item, folder);
            std::error_code error;
            if (is_model_name(item) && !std::filesystem::is_directory(*path, error)) path = item;
            return path;
          }};
}

std::optional<SavedModel> read_base_model(Config& config) {
  std::optional<SavedModel> base;
  if (config.is("model.from", "none")) {
    check_shape(config);
    if (!config.is("model.step", "latest"))
      config.reject("model.step", "there is no model.from. Name a run there.");
    if (config.is("model.lora.continue", "true"))
      config.reject("model.lora.continue", "there is no model.from. Name an adapter there.");
  } else {
    base = Blame(config, "model.from").during([&] {
      const std::string from = config.text("model.from");
      // The best step and the latest change if that run goes on.
      if (!config.is_number("model.step") && holds_run(from)) {
        const int64_t step =
            config.is("model.step", "best") ? best_saved_step(from) : latest_saved_step(from);
        if (step > 0) config.resolve("model.step", std::to_string(step));
      }
      return read_saved_model(from, config.text("model.step"), config.number("model.dropout"));
    });
    if (!resolve_continuing(config, *base->model)) make_plain(*base->model);
    const bool has_frozen =
        config.integer("model.lora.rank") > 0 || !config.is("model.freeze", "none");
    if (has_frozen && !base->run && came_in_nf4(*base->model) && !config.is_set("model.quantize"))
      config.resolve("model.quantize", "nf4");
    take_shape(config, *base->model);
    const int64_t longest = base->model->context();
    if (!config.is_set("model.context")) {
      config.resolve("model.context", std::to_string(std::min(longest, kLongestDefaultContext)));
    } else if (config.integer("model.context") > longest) {
      config.reject("model.context",
                    fmt::format("the model takes at most {} tokens. Lower it.", longest));
    }
  }
  if (config.is("model.type", "gpt2")) check_gpt2_options(config);
  return base;
}

std::string fit_vocabulary(Config& config, const Tokenizer& tokenizer, Token largest_token) {
  const int64_t size = tokenizer.vocab_size();
  const bool is_loaded = !config.is("model.from", "none");
  if (config.is("model.vocab", "auto") || (is_loaded && !config.is("model.add_tokens", "none") &&
                                           config.integer("model.vocab") < size)) {
    config.resolve("model.vocab", std::to_string(size));
  }
  const int64_t vocab = config.integer("model.vocab");
  if (vocab >= size) return "";
  if (!is_loaded)
    config.reject(
        "model.vocab",
        fmt::format("the tokenizer has {} tokens. Use auto, or at least that many.", size));
  if (largest_token >= vocab || !config.is("data.tokenizer", "auto")) {
    config.reject("model.vocab", fmt::format("the tokenizer has {0} tokens. Use the model's own "
                                             "tokenizer, or grow the model with model.vocab={0}.",
                                             size));
  }
  return fmt::format(
      "note: the tokenizer has {} tokens and the model {}, but the data uses none of the others\n",
      size, vocab);
}

std::shared_ptr<LanguageModel> grown_to_vocabulary(const Config& config,
                                                   const std::shared_ptr<LanguageModel>& model,
                                                   double dropout) {
  if (config.integer("model.vocab") <= model->vocab()) return model;
  if (adapter_rank(*model) > 0)
    config.reject("model.lora.continue",
                  "the vocabulary cannot grow under an adapter. Set it to false.");
  return with_vocabulary(*model, config.integer("model.vocab"), dropout);
}

std::shared_ptr<LanguageModel> make_new_model(Config& config, std::optional<double> dropout) {
  ModelShape shape{.type = config.text("model.type"), .context = config.integer("model.context")};
  for (const auto& [key, size] : kSizes) {
    if (config.is_number(key)) shape.*size = config.integer(key);
  }
  if (!config.is("model.tie_embeddings", "auto"))
    shape.tie_embeddings = config.boolean("model.tie_embeddings");
  auto model = model_from_shape(shape, dropout.value_or(config.number("model.dropout")));
  take_shape(config, *model);
  return model;
}

void weigh_balancing_loss(const Config& config, LanguageModel& model) {
  const char* const key = "model.balancing_loss";
  if (!config.is_number(key)) return;
  Blame(config, key).during([&] { set_balancing_weight(model, config.number(key)); });
}

void cut_feed_forward(const Config& config, LanguageModel& model) {
  const int64_t tokens = config.integer("model.ff_piece");
  if (tokens == 0 || layers::compute_in_pieces(model, tokens) > 0) return;
  config.reject("model.ff_piece",
                "neither gpt2 nor a mixture of experts can be computed in pieces. Remove the key.");
}

void require_quantized(const Config& config, const ModuleBase& model) {
  if (config.is("model.quantize", "none") || quantization_of(model) != Quantization::none) return;
  config.reject("model.quantize",
                "only frozen linear layers are quantized, and there are none. Set model.lora.rank, "
                "such as to 8.");
}

std::string describe_model(const Config& config, const LanguageModel& model) {
  int64_t all = 0;
  int64_t trained = 0;
  for (const Tensor& parameter : model.parameters()) {
    all += parameter.numel();
    trained += parameter.requires_grad() ? parameter.numel() : 0;
  }
  const std::optional<double> balancing = balancing_weight(model);
  const Quantization format = quantization_of(model);
  return fmt::format(
      "model: {}{} with {} parameters{}{}, context {}, vocabulary {}{}\n",
      config.text("model.type"),
      config.is("model.from", "none") ? "" : " from " + config.text("model.from"), all,
      trained == all ? "" : fmt::format(" of which {} are trained", trained),
      format == Quantization::none ? "" : fmt::format(", frozen layers in {}", to_string(format)),
      config.integer("model.context"), model.vocab(),
      balancing ? fmt::format(", balancing loss × {}", *balancing) : "");
}

}  // namespace lockstep::apps
