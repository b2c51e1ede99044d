// The model, the weights and the batches of scripts/fixtures/gpt2_training.py.
#pragma once

#include <numeric>
#include <sstream>

#include "lockstep/models/gpt2.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing {

constexpr int64_t kBatch = 6;
constexpr int64_t kTime = 11;
constexpr GPT2Options kSmall{
    .layers = 2, .heads = 3, .width = 24, .ff_width = 40, .context = kTime + 2, .vocab = 23};

inline int64_t scrambled(int64_t i, int64_t key) {
  return (31 * i * i + 7919 * i + 104729 * key) % 2003;
}

inline void set_known_weights(GPT2& model) {
  for (const auto& [name, parameter] : model.named_parameters()) {
    const int64_t key = std::accumulate(name.begin(), name.end(), int64_t{0});
    const float centre = parameter.dim() == 1 && name.ends_with("weight") ? 1 : 0;
    initialize(parameter,
               Init([key, centre](float* values, int64_t first, int64_t count, uint64_t) {
                 for (int64_t i = 0; i < count; ++i) {
                   values[i] = static_cast<float>(scrambled(first + i, key) - 1001) / 4096 + centre;
                 }
               }));
  }
}

struct Samples {
  Tensor tokens;
  Tensor targets;
  double target_count = 0;
};

inline Samples samples_of(int64_t step, int64_t first, int64_t count, bool has_gaps = true) {
  std::vector<int64_t> tokens;
  std::vector<int64_t> targets;
  double target_count = 0;
  for (int64_t i = first * kTime; i < (first + count) * kTime; ++i) {
    const int64_t number = scrambled(i, step);
    const bool is_gap = has_gaps && number % 7 == 0;
    tokens.push_back(number % kSmall.vocab);
    targets.push_back(is_gap ? -100 : (tokens.back() * 5 + 1) % kSmall.vocab);
    target_count += !is_gap;
  }
  const Shape shape{count, kTime};
  return {index_tensor(tokens, shape), index_tensor(targets, shape), target_count};
}

/// The numbers on the line that starts with `name`, in a file of tests/fixtures/.
template <class Number>
std::vector<Number> fixture_row(const std::string& file, const std::string& name) {
  const std::string text = read_whole_file(source_dir() / "tests/fixtures" / file);
  std::istringstream words(text.substr(text.find('\n' + name + ' ') + name.size() + 1));
  std::vector<Number> values;
  for (Number value = 0; words >> value;) values.push_back(value);
  return values;
}

}  // namespace lockstep::testing
