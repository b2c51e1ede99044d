// What the benchmark programs that time training steps share.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <vector>

#include "lockstep/runtime/memory.hpp"

namespace lockstep::bench {

/// Reads exactly `count` positive numbers from the command line, or ends the program.
inline std::vector<int64_t> read_numbers(int argc, char** argv, int count, const char* names) {
  std::vector<int64_t> numbers;
  for (int i = 1; i < argc; ++i) numbers.push_back(std::atoll(argv[i]));
  if (argc != count + 1 || *std::min_element(numbers.begin(), numbers.end()) < 1) {
    fmt::print(stderr, "usage: {} {} (all positive)\n", argv[0], names);
    std::exit(2);
  }
  return numbers;
}

/// Prints as JSON the seconds of each call of `step`, the last loss and the peak of tensor memory.
template <class Step>
void time_steps(int64_t steps, const Step& step) {
  std::string seconds;
  float loss = 0;
  for (int64_t i = 0; i < steps; ++i) {
    const auto start = std::chrono::steady_clock::now();
    loss = step();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    seconds += fmt::format("{}{}", i > 0 ? ", " : "", taken.count());
  }
  fmt::print("{{\"seconds\": [{}], \"loss\": {}, \"peak_tensor_bytes\": {}}}\n", seconds, loss,
             memory_stats().at_peak.total);
}

}  // namespace lockstep::bench
