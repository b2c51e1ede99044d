// A template is untrusted input, so all that it can use up has a bound.
#pragma once

#include <cstdint>

#include "runtime/fail.hpp"

namespace lockstep::jinja {

inline constexpr size_t kMaxSourceBytes = 1 << 20;
inline constexpr size_t kMaxValueBytes = 64 << 20;  // of the output, and of any text or list
inline constexpr int kMaxNesting = 200;             // of tags, expressions, calls and lists
inline constexpr int64_t kMaxRange = 100'000;

/// A fault of a template, before its line is known.
class Fault : public InputError {
 public:
  using InputError::InputError;
};

/// A step is about one evaluated expression, or 64 bytes handled.
class Budget {
 public:
  explicit Budget(int64_t steps) : all_(steps), left_(steps) {}
  void spend(int64_t steps) {
    left_ -= steps;
    if (left_ < 0) fail<Fault>("it takes over {} steps for this chat", all_);
  }

 private:
  int64_t all_;
  int64_t left_;
};

/// One level deeper while it lives.
class Nesting {
 public:
  explicit Nesting(int& depth, int most = kMaxNesting) : depth_(depth) {
    if (depth == most) fail<Fault>("it nests more than {} deep", most);
    ++depth;
  }
  ~Nesting() { --depth_; }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;

 private:
  int& depth_;
};

}  // namespace lockstep::jinja
