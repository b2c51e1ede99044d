#pragma once

#include <algorithm>

#include "runtime/device/backend.hpp"
#include "zero/storage/traffic.hpp"

namespace lockstep::zero {

/// A run of a parameter's row-major elements.
struct Range {
  int64_t begin = 0;
  int64_t count = 0;
};

/// Calls work(piece) for consecutive pieces of at most `most` of `count` elements.
template <class Work>
void for_each_piece(int64_t count, int64_t most, const Work& work) {
  for (int64_t begin = 0; begin < count; begin += most) {
    work(Range{begin, std::min(most, count - begin)});
  }
}

/// Calls work(i) for each i below `times`, where all calls but the first and the last allocate and
/// move alike. A device that holds no values makes one of those, and counts the traffic of all.
template <class Work>
void repeat_alike(Device device, int64_t times, const Work& work) {
  if (holds_values(device) || times <= 3) {
    for (int64_t i = 0; i < times; ++i) work(i);
    return;
  }
  work(0);
  const Traffic before = traffic();
  work(1);
  traffic() = traffic() + (traffic() - before) * (times - 3);
  work(times - 1);
}

/// for_each_piece() for work that treats all pieces alike.
template <class Work>
void for_each_distinct_piece(Device device, int64_t count, int64_t most, const Work& work) {
  repeat_alike(device, count == 0 ? 0 : (count - 1) / most + 1, [&](int64_t i) {
    work(Range{i * most, std::min(most, count - i * most)});
  });
}

}  // namespace lockstep::zero
