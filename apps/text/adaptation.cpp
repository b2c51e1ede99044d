#include "apps/text/adaptation.hpp"

#include <algorithm>

#include "lockstep/dist/job.hpp"
#include "models/formats/adapter_folder.hpp"
#include "models/formats/bitsandbytes.hpp"
#include "models/formats/token_tables.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"

namespace lockstep::apps {
namespace {

constexpr int64_t kMaxRank = 1'000'000;

const RegisterKeys adaptation_keys{
    {"model.freeze", KeyKind::recipe, ValueType::text("a pattern").list(), "none",
     "The modules and parameters that are not trained; none for none."},
    {"model.quantize", KeyKind::recipe, quantization_type(), "none",
     "How the frozen linear layers are kept, also in a reference or a teacher. With a folder in "
     "nf4 and something frozen, the default is nf4."},
    {"model.lora.rank", KeyKind::recipe, ValueType::integer(0, kMaxRank), "0",
     "Above 0, the model is frozen and LoRA adapters of this rank are trained."},
    {"model.lora.alpha", KeyKind::recipe, ValueType::one_of({"auto"}) | ValueType::number(0),
     "auto", "An adapter's result is multiplied by alpha / rank; auto is twice the rank."},
    {"model.lora.dropout", KeyKind::recipe, ValueType::number(0, 1), "0",
     "The probability of dropping an adapter's input in training."},
    {"model.lora.targets", KeyKind::recipe, ValueType::text("a pattern").list(), "all",
     "The linear layers of the blocks that get an adapter, such as q_proj; all for all."},
    {"model.lora.train", KeyKind::recipe, ValueType::text("a pattern").list(), "auto",
     "The modules that are trained in full beside the adapters, such as lm_head; none for none. "
     "auto takes the embedding and the head [where tokens are new to the "
     "model](fine-tuning.md#new-tokens)."},
    {"model.lora.continue", KeyKind::recipe, ValueType::one_of({"auto"}) | ValueType::boolean(),
     "false",
     "Trains the adapter of model.from further, instead of merging it; auto does so if there is "
     "one."},
};

std::optional<LoraOptions> read_lora(const Config& config) {
  if (!config.is_set("model.lora.rank")) {
    for (const char* key :
         {"model.lora.alpha", "model.lora.dropout", "model.lora.targets", "model.lora.train"}) {
      if (config.is_default(key)) continue;
      config.reject(key, "LoRA is off without model.lora.rank. Set that too, such as to 8.");
    }
  }
  if (config.integer("model.lora.rank") == 0) return {};
  LoraOptions options{.rank = config.integer("model.lora.rank"),
                      .dropout = config.number("model.lora.dropout")};
  options.alpha = config.is("model.lora.alpha", "auto") ? 2 * static_cast<double>(options.rank)
                                                        : config.number("model.lora.alpha");
  if (!config.is("model.lora.targets", "all")) options.targets = config.items("model.lora.targets");
  if (!config.is("model.lora.train", "auto") && !config.is("model.lora.train", "none"))
    options.train = config.items("model.lora.train");
  return options;
}

}  // namespace

bool resolve_continuing(Config& config, LanguageModel& base) {
  const char* const key = "model.lora.continue";
  const int64_t adapters = adapter_rank(base);
  const bool is_open = config.is(key, "auto");
  if (is_open) config.resolve(key, adapters > 0 ? "true" : "false");
  if (!config.boolean(key)) {
    if (adapters > 0 && rank() == 0)
      print_message("note: the adapter of model.from is merged; {}=true trains it further\n", key);
    if (adapters > 0 && rank() == 0 && !config.is("model.quantize", "none")) {
      print_message(
          "warning: model.quantize rounds the merged weights, which can erase most of what that "
          "adapter learned. Set {}=true, or model.quantize=none.\n",
          key);
    }
    return false;
  }
  if (adapters == 0)
    config.reject(
        key, "model.from has no plain LoRA adapter. Set it to false, which merges any other kind.");
  const auto refuse = [&](const char* own) {
    config.reject(own, "the adapter that is continued brings its own. Remove the key.");
  };
  for (const char* own : {"model.lora.alpha", "model.lora.targets", "model.lora.train"}) {
    if (!config.is_default(own)) refuse(own);
  }
  if (!is_open && config.is_set("model.lora.rank") && config.integer("model.lora.rank") != adapters)
    refuse("model.lora.rank");
  config.resolve("model.lora.rank", std::to_string(adapters));
  return true;
}

std::string resolve_trained_modules(Config& config, const LanguageModel& model,
                                    const Tokenizer& tokenizer, std::optional<Token> answer_end,
                                    bool has_grown) {
  const char* const key = "model.lora.train";
  if (config.integer("model.lora.rank") == 0 || config.is("model.from", "none") ||
      config.is("model.lora.continue", "true"))
    return "";
  const bool has_new_tokens = has_grown || !config.is("model.add_tokens", "none");
  const bool is_open = config.is(key, "auto") && config.integer("data.version") > 1;
  const bool is_frozen = config.is(key, "auto") || config.is(key, "none");
  const bool cannot_stop =
      is_frozen && !has_new_tokens && answer_end && is_untrained(model, *answer_end);
  if (!is_frozen || !(has_new_tokens || cannot_stop)) return "";
  const std::string cause =
      has_new_tokens ? "the model has new tokens"
                     : fmt::format("{}, which ends an answer, is untrained in this model",
                                   tokenizer.decode({&*answer_end, 1}));
  if (!is_open)
    return fmt::format(
        "warning: {}, and adapters cannot learn that. Set {}=[embed_tokens,lm_head].\n", cause,
        key);
  config.resolve(key, "[embed_tokens, lm_head]");
  return fmt::format(
      "note: {}, so the embedding and the head are trained in full; {}=none prevents that\n", cause,
      key);
}

Adaptation read_adaptation(const Config& config) {
  Adaptation adaptation{.lora = read_lora(config),
                        .continues = config.is("model.lora.continue", "true"),
                        .targets_key = {config, "model.lora.targets"},
                        .train_key = {config, "model.lora.train"},
                        .freeze_key = {config, "model.freeze"},
                        .quantization = quantization_named(config.text("model.quantize"))};
  if (!config.is("model.freeze", "none")) adaptation.frozen = config.items("model.freeze");
  return adaptation;
}

void Adaptation::apply_to(LanguageModel& model) const {
  if (lora && continues) set_adapter_dropout(model, lora->dropout);
  if (lora && !continues) {
    LoraOptions options = *lora;
    // These two names serve in every family, and also where the two are tied.
    const TokenTables tables = token_tables_of(model);
    std::ranges::replace(options.train, std::string("embed_tokens"), tables.embedding);
    std::ranges::replace(options.train, std::string("lm_head"), tables.head);
    train_key.during([&] { freeze(model, options.train); }, "");  // which checks the patterns
    targets_key.during([&] { apply_lora(model, options); }, "");
  }
  if (!frozen.empty()) {
    freeze_key.during([&] { freeze(model, frozen); }, "");
    if (std::ranges::none_of(model.parameters(), &Tensor::requires_grad)) {
      freeze_key.reject("that leaves nothing to train. Freeze less.");
    }
  }
  quantize_like_source(model, quantization);
}

ValueType quantization_type() { return ValueType::one_of({"none", "int8", "nf4"}); }

Quantization quantization_named(const std::string& name) {
  return name == "nf4"    ? Quantization::nf4
         : name == "int8" ? Quantization::int8
                          : Quantization::none;
}

void quantize_frozen(const Config& config, LanguageModel& model) {
  quantize_like_source(model, quantization_named(config.text("model.quantize")));
}

}  // namespace lockstep::apps
