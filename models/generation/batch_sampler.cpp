#include "models/generation/batch_sampler.hpp"

#include <algorithm>
#include <cmath>
#include <list>
#include <map>

#include "lockstep/autograd/grad.hpp"
#include "models/generation/draw.hpp"
#include "models/generation/text_reader.hpp"
#include "models/generation/text_stream.hpp"
#include "nn/eval_mode.hpp"
#include "runtime/context.hpp"
#include "runtime/fail.hpp"

namespace lockstep::generation {
namespace {

using Prompts = std::vector<std::vector<Token>>;
using Finish = Completion::Finish;

void check_prompts(const LanguageModel& model, const Prompts& prompts, bool slides) {
  const int64_t vocab = model.vocab();
  for (size_t i = 0; i < prompts.size(); ++i) {
    const auto name = [&] {
      return prompts.size() == 1 ? "the prompt" : fmt::format("prompt {}", i);
    };
    if (prompts[i].empty())
      fail<InputError>("{} is empty. Give at least one token to continue.", name());
    if (slides) continue;  // generate() takes whatever the model does
    if (std::ssize(prompts[i]) > model.context()) {
      fail<InputError>("{} has {} tokens, but the model takes at most {}. Shorten it.", name(),
                       prompts[i].size(), model.context());
    }
    for (const Token token : prompts[i]) {
      if (token >= 0 && token < vocab) continue;
      fail<InputError>("{} has the token {}, but the model has {}. Use its own tokenizer.", name(),
                       token, vocab);
    }
  }
}

std::vector<uint64_t> numbers_of(const Prompts& prompts, std::optional<int64_t> first) {
  std::vector<uint64_t> numbers;
  std::map<uint64_t, uint64_t> seen;
  for (const std::vector<Token>& prompt : prompts) {
    uint64_t hash = 0;
    for (const Token token : prompt) hash = mix(hash, token);
    numbers.push_back(first ? *first + numbers.size() : mix(hash, seen[hash]++));
  }
  return numbers;
}

/// Draws one token for each completion under way in each pass, and gives the places of those that
/// end to those that wait.
class BatchSampler {
 public:
  BatchSampler(LanguageModel& model, const Prompts& prompts, const SamplingOptions& options,
               const SamplerExtras& extras)
      : model_(model),
        prompts_(prompts),
        options_(options),
        extras_(extras),
        context_(model.context()),
        vocab_(model.vocab()),
        // Training has the temperature inside the output layer, where it rounds otherwise.
        head_has_temperature_(options.log_probabilities && options.temperature > 0),
        reader_(model),
        head_(model, head_has_temperature_ ? options.temperature : 1),
        seed_(options.seed.value_or(Context::current().random.key)),
        numbers_(numbers_of(prompts, options.first_prompt)),
        results_(prompts.size() * options.group) {
    if (options.tokenizer != nullptr) vocab_ = std::min(vocab_, options.tokenizer->vocab_size());
    if (extras.vocab_size > 0) vocab_ = std::min(vocab_, extras.vocab_size);
  }

  std::vector<Completion> run() && {
    while (admit()) draw_next();
    return std::move(results_);
  }

 private:
  struct Sequence {
    int64_t index;  // in the results
    uint64_t key;
    CachedText text;
    std::optional<TextStream> stream;
  };

  /// Step, prompt and member 0 leave the key that generate() has always had.
  uint64_t key_of(int64_t index) const {
    const auto key = [](uint64_t step, uint64_t prompt, uint64_t member) {
      return mix(mix(mix(0, step), prompt), member);
    };
    return mix(seed_, key(options_.step, numbers_[index / options_.group], index % options_.group) ^
                          key(0, 0, 0));
  }

  Sequence start(int64_t index) const {
    const int64_t prompt = index / options_.group;
    Sequence sequence{index, key_of(index), {.tokens = prompts_[prompt]}, {}};
    if (options_.tokenizer != nullptr) {
      const bool is_answer = !extras_.is_answer.empty() && extras_.is_answer[prompt];
      sequence.stream.emplace(*options_.tokenizer, options_.stop_strings, !is_answer);
    }
    if (extras_.remembered == nullptr) return sequence;
    CachedText known = std::exchange(*extras_.remembered, {});
    const std::vector<Token>& tokens = sequence.text.tokens;
    const int64_t held = known.cache.length;
    if (reader_.can_share(held, std::ssize(tokens)) &&
        std::equal(tokens.begin(), tokens.begin() + held, known.tokens.begin())) {
      sequence.text.cache = std::move(known.cache);
    }
    return sequence;
  }

  /// Reads all but the last token of the prompts whose groups start among these completions.
  void read_shared(int64_t begin, int64_t end) {
    std::vector<CachedText*> texts;
    for (int64_t index = begin; options_.group > 1 && index < end; ++index) {
      const std::vector<Token>& prompt = prompts_[index / options_.group];
      const int64_t length = std::ssize(prompt);
      if (index % options_.group != 0 || !reader_.can_share(length - 1, length)) continue;
      texts.push_back(&shared_[index / options_.group]);
      texts.back()->tokens.assign(prompt.begin(), prompt.end() - 1);
    }
    if (!texts.empty()) reader_.read(texts);
  }

  /// Whether any completion is then under way.
  bool admit() {
    const int64_t all = std::ssize(results_);
    for (; options_.max_new_tokens == 0 && next_ < all; ++next_) {
      if (options_.on_completion) options_.on_completion(next_, results_[next_]);
    }
    const int64_t end = next_ + std::min(all - next_, options_.batch_size - std::ssize(active_));
    read_shared(next_, end);
    for (; next_ < end; ++next_) {
      Sequence& sequence = active_.emplace_back(start(next_));
      const auto shared = shared_.find(next_ / options_.group);
      if (shared == shared_.end()) continue;
      const bool is_last = (next_ + 1) % options_.group == 0;
      sequence.text.cache =
          is_last ? std::move(shared->second.cache) : shared->second.cache.clone();
      if (is_last) shared_.erase(shared);
    }
    return !active_.empty();
  }

  /// Throws if the products are finite without the temperature, and not with it.
  void blame_temperature(const Tensor& features, const Tensor& products) const {
    const auto is_finite = [](const Tensor& values) {
      return std::ranges::all_of(values.to_vector(), [](float x) { return std::isfinite(x); });
    };
    if (is_finite(products) || !is_finite(OutputHead(model_, 1).products(features))) return;
    fail<InputError>(
        "generate: the logits overflow at the temperature {}, so they give no log-probabilities. "
        "Raise it, or make it 0 to take the likeliest token.",
        options_.temperature);
  }

  void draw_next() {
    std::vector<CachedText*> texts;
    std::vector<Draw> draws;
    for (Sequence& sequence : active_) {
      texts.push_back(&sequence.text);
      draws.push_back(
          {sequence.text.tokens, mix(sequence.key, results_[sequence.index].tokens.size())});
    }
    const Tensor features = reader_.read(texts);
    const Tensor products = head_.products(features);
    std::vector<Token> tokens;
    try {
      tokens = draw_tokens(head_.logits(products).narrow(1, 0, vocab_), draws, options_,
                           head_has_temperature_ ? 1 : options_.temperature);
    } catch (const Error&) {
      blame_temperature(features, products);
      throw;
    }
    std::vector<float> log_probabilities;
    if (options_.log_probabilities) log_probabilities = head_.log_probabilities(products, tokens);

    auto sequence = active_.begin();
    for (size_t row = 0; row < tokens.size(); ++row) {
      if (options_.log_probabilities)
        results_[sequence->index].log_probabilities.push_back(log_probabilities[row]);
      // A plan has no values, and must see the longest texts.
      const auto finish = add(*sequence, tokens[row], products.device() != Device::meta);
      if (finish) close(*sequence, *finish);
      sequence = finish ? active_.erase(sequence) : std::next(sequence);
    }
  }

  /// Why the completion ends with this token, if it does.
  std::optional<Finish> add(Sequence& sequence, Token token, bool is_real) {
    std::vector<Token>& drawn = results_[sequence.index].tokens;
    drawn.push_back(token);
    if (is_real && std::ranges::count(options_.end_tokens, token) > 0) return Finish::end_token;
    sequence.text.tokens.push_back(token);
    if (extras_.on_token) extras_.on_token(token);
    if (is_real && sequence.stream) {
      sequence.stream->add(token);
      show_text(sequence);
      if (sequence.stream->has_stopped()) return Finish::stop_string;
    }
    const bool is_full = !extras_.slides && std::ssize(sequence.text.tokens) > context_;
    if (is_full || std::ssize(drawn) == options_.max_new_tokens) return Finish::length;
    return std::nullopt;
  }

  void show_text(Sequence& sequence) const {
    if (!options_.on_text) return;
    if (const std::string_view text = sequence.stream->take(); !text.empty())
      options_.on_text(sequence.index, text);
  }

  void close(Sequence& sequence, Finish finish) {
    Completion& completion = results_[sequence.index];
    completion.finish = finish;
    if (sequence.stream) {
      sequence.stream->close();
      show_text(sequence);
      completion.text = sequence.stream->text();
    }
    if (extras_.remembered != nullptr) *extras_.remembered = std::move(sequence.text);
    if (options_.on_completion) options_.on_completion(sequence.index, completion);
  }

  const LanguageModel& model_;
  const Prompts& prompts_;
  const SamplingOptions& options_;
  const SamplerExtras& extras_;
  int64_t context_;
  int64_t vocab_;
  bool head_has_temperature_;
  TextReader reader_;
  OutputHead head_;
  uint64_t seed_;
  std::vector<uint64_t> numbers_;  // of the prompts, for the keys
  std::vector<Completion> results_;
  int64_t next_ = 0;  // the first completion that waits
  std::list<Sequence> active_;
  std::map<int64_t, CachedText> shared_;  // by prompt, while members of its group wait
};

}  // namespace

void check_options(const SamplingOptions& options) {
  constexpr int64_t kMostInGroup = 1 << 20;
  const auto require = [](bool holds, const char* name, auto value, const char* range) {
    if (!holds) fail<InputError>("generate: {} is {}. Make it {}.", name, value, range);
  };
  const double penalty = options.repetition_penalty;
  require(options.max_new_tokens >= 0, "max_new_tokens", options.max_new_tokens, "0 or more");
  require(options.temperature >= 0, "the temperature", options.temperature, "0 or more");
  require(options.top_k >= 0, "top_k", options.top_k, "0 or more");
  require(options.top_p >= 0 && options.top_p <= 1, "top_p", options.top_p, "from 0 to 1");
  require(options.min_p >= 0 && options.min_p <= 1, "min_p", options.min_p, "from 0 to 1");
  require(penalty >= 1e-6 && penalty <= 1e6, "repetition_penalty", penalty,
          "from 1e-6 to 1e6; 1 is no penalty");
  require(options.group >= 1 && options.group <= kMostInGroup, "group", options.group,
          "from 1 to 1048576");
  require(options.batch_size >= 1, "batch_size", options.batch_size, "1 or more");
  if (std::ranges::count(options.stop_strings, "") > 0)
    fail<InputError>("generate: a stop string is empty. Leave it out.");
  if (options.tokenizer == nullptr && (!options.stop_strings.empty() || options.on_text))
    fail<InputError>("generate: stop strings and on_text need a tokenizer. Put it in the options.");
}

std::vector<Completion> sample_batch(LanguageModel& model, const Prompts& prompts,
                                     const SamplingOptions& options, const SamplerExtras& extras) {
  check_options(options);
  check_prompts(model, prompts, extras.slides);
  const EvalMode eval_mode(model);
  const NoGrad no_grad;
  return BatchSampler(model, prompts, options, extras).run();
}

}  // namespace lockstep::generation
