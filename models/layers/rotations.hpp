// The speeds at which rotary embeddings turn.
#pragma once

#include "lockstep/models/positions.hpp"

namespace lockstep::layers {

struct RotaryOptions {
  /// How the rotations are slowed, for a longer context than `original_context`.
  enum class Scaling : uint8_t {
    none,
    linear,    // all by `factor`
    llama3,    // those that turn few times in the original context
    yarn,      // the same, by a ramp over the pairs
    dynamic,   // by a base that grows with the length
    longrope,  // each by its own factor, from one list for short input and one for long
  };
  int64_t width = 0;  // of the leading features of a head that turn; 0 for no rotation
  double base = 10000;
  Scaling scaling = Scaling::none;
  double factor = 1;
  int64_t original_context = 8192;
  double few_turns = 1;   // llama3 and yarn slow fewer turns than this in full
  double many_turns = 4;  // and more than this not at all
  bool rounds_ramp = true;
  std::vector<double> short_factors;
  std::vector<double> long_factors;
  double magnitude = 1;  // multiplies the features that turn

  bool operator==(const RotaryOptions&) const = default;
};

class Rotations {
 public:
  explicit Rotations(const RotaryOptions& options);

  const RotaryOptions& options() const { return options_; }
  /// fp32 [width / 2] for these positions, all of which are below `end`. Undefined for no rotation.
  Tensor frequencies(const Positions& positions, int64_t end) const;
  /// Whether keys that were turned while there were `held` tokens still serve for `total`.
  bool keeps_keys(int64_t held, int64_t total) const;
  /// Whether texts of these two lengths have the same frequencies.
  bool turns_alike(int64_t length, int64_t other) const;

 private:
  RotaryOptions options_;
  std::vector<float> frequencies_;
  /// Past the original context: longrope's frequencies, or the powers of dynamic's growth.
  std::vector<float> beyond_;
};

}  // namespace lockstep::layers
