#include "models/generation/draw.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "autograd/tape/arrays.hpp"
#include "lockstep/autograd/ops/softmax.hpp"
#include "runtime/threads/parallel.hpp"

namespace lockstep::generation {
namespace {

using Probabilities = std::span<const float>;

void penalize(std::span<float> logits, std::span<const Token> earlier, float penalty) {
  std::vector<bool> is_done(logits.size());
  for (const Token token : earlier) {
    if (token >= std::ssize(logits) || is_done[token]) continue;
    is_done[token] = true;
    logits[token] = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
  }
}

Token likeliest(std::span<const float> logits) {
  Token best = 0;
  float top = -INFINITY;
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] <= top) [[likely]]
      continue;
    best = token;
    top = logits[token];
    if (std::isnan(top)) break;
  }
  if (!std::isfinite(top))
    fail("generate: the model's output is not finite. Its training has probably diverged.");
  return best;
}

double mass_of(Probabilities p, const std::vector<Token>& tokens) {
  double mass = 0;
  for (const Token token : tokens) mass += p[token];
  return mass;
}

std::vector<Token> tokens_from(Probabilities p, double least) {
  std::vector<Token> tokens;
  for (Token token = 0; token < std::ssize(p); ++token) {
    if (p[token] >= least) tokens.push_back(token);
  }
  return tokens;
}

/// Keeps the first of these sorted tokens that together reach `mass`, and at least one.
void cut_to_mass(Probabilities p, double mass, std::vector<Token>& tokens) {
  size_t kept = 1;
  for (double sum = p[tokens[0]]; kept < tokens.size() && sum < mass; ++kept)
    sum += p[tokens[kept]];
  tokens.resize(kept);
}

/// The tokens that top-k, top-p and min-p leave, applied in that order.
std::vector<Token> candidates_of(Probabilities p, Token best, const SamplingOptions& options) {
  const auto likelier = [&](Token a, Token b) { return p[a] != p[b] ? p[a] > p[b] : a < b; };
  const double floor = options.min_p * p[best];
  std::vector<Token> tokens;
  if (options.top_k > 0 && options.top_k < std::ssize(p)) {
    tokens.resize(p.size());
    std::iota(tokens.begin(), tokens.end(), 0);
    std::partial_sort(tokens.begin(), tokens.begin() + options.top_k, tokens.end(), likelier);
    tokens.resize(options.top_k);
    if (options.top_p < 1) cut_to_mass(p, options.top_p * mass_of(p, tokens), tokens);
  } else if (options.top_p < 1) {
    // Sorting the whole vocabulary would take longer than a small model does.
    for (double least = p[best] / 256;; least /= 64) {
      tokens = tokens_from(p, least);
      if (mass_of(p, tokens) >= options.top_p || least < FLT_MIN) break;
    }
    std::ranges::sort(tokens, likelier);
    cut_to_mass(p, options.top_p, tokens);
  } else {
    return tokens_from(p, floor);
  }
  std::erase_if(tokens, [&](Token token) { return p[token] < floor; });
  return tokens;
}

/// Four sums at once, since each addition waits for the one before.
double sum_of(Probabilities p) {
  double sums[4] = {};
  size_t i = 0;
  for (; i + 4 <= p.size(); i += 4) {
    for (size_t lane = 0; lane < 4; ++lane) sums[lane] += p[i + lane];
  }
  for (; i < p.size(); ++i) sums[0] += p[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/// Where the running sum of `weights` passes `share` of their total. That weight is above 0.
size_t place_of_share(Probabilities weights, double share) {
  const double point = share * sum_of(weights);
  double sum = 0;
  size_t place = 0;
  for (size_t i = 0; i < weights.size() && sum <= point; ++i) {
    sum += weights[i];
    if (weights[i] > 0) place = i;
  }
  return place;
}

Token draw_one(Probabilities p, Token best, const SamplingOptions& options, uint64_t random) {
  const double share = static_cast<double>(random >> 11) * 0x1p-53;
  if (options.top_k == 0 && options.top_p == 1 && options.min_p == 0)
    return static_cast<Token>(place_of_share(p, share));
  const std::vector<Token> tokens = candidates_of(p, best, options);
  std::vector<float> weights(tokens.size());
  std::ranges::transform(tokens, weights.begin(), [&](Token token) { return p[token]; });
  return tokens[place_of_share(weights, share)];
}

}  // namespace

std::vector<Token> draw_tokens(const Tensor& logits, const std::vector<Draw>& draws,
                               const SamplingOptions& options, double temperature) {
  std::vector<Token> tokens(draws.size());
  if (logits.device() == Device::meta) return tokens;
  const bool is_greedy = temperature == 0 || options.top_k == 1;
  const bool penalizes = options.repetition_penalty != 1;
  const bool scales = !is_greedy && temperature != 1;
  Tensor scores = logits.to(Device::cpu);
  if ((penalizes || scales) && logits.device() == Device::cpu) scores = scores.clone();
  const auto for_each_row = [&](const Tensor& matrix, const auto& visit) {
    const View view = acquire(matrix);
    parallel_for(view.shape[0], 1, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        visit(row, std::span(view.data<float>() + row * view.strides[0], view.shape[1]));
    });
  };
  for_each_row(scores, [&](int64_t row, std::span<float> values) {
    if (penalizes)
      penalize(values, draws[row].earlier, static_cast<float>(options.repetition_penalty));
    tokens[row] = likeliest(values);
    if (!scales) return;
    const float top = values[tokens[row]];
    const auto factor = static_cast<float>(std::clamp<double>(1 / temperature, FLT_MIN, FLT_MAX));
    for (float& value : values) value = (value - top) * factor;
  });
  if (is_greedy) return tokens;
  for_each_row(softmax(scores, 1), [&](int64_t row, Probabilities p) {
    tokens[row] = draw_one(p, tokens[row], options, draws[row].random);
  });
  return tokens;
}

}  // namespace lockstep::generation
