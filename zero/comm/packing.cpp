#include "zero/comm/packing.hpp"

#include <algorithm>

#include "autograd/tape/arrays.hpp"
#include "kernels/copy/copy.hpp"
#include "runtime/profiling/spans.hpp"

namespace lockstep::zero {
namespace {

/// Runs of one length that lie at even distances, both in their array and in the buffer. One kernel
/// copies them all.
struct EvenRuns {
  int64_t runs = 0;
  int64_t length = 0;
  int64_t in_array = 0;
  int64_t in_buffer = 0;
  int64_t array_stride = 0;
  int64_t buffer_stride = 0;

  bool take(Range run, int64_t place) {
    if (runs == 0 || run.count != length || run.begin < in_array) return false;
    if (runs == 1) {
      array_stride = run.begin - in_array;
      buffer_stride = place - in_buffer;
    }
    if (run.begin != in_array + runs * array_stride || place != in_buffer + runs * buffer_stride)
      return false;
    ++runs;
    return true;
  }

  void copy(const Array& array, const Array& buffer, bool packs) const {
    if (runs == 0) return;
    const auto view = [&](const Array& flat, int64_t begin, int64_t stride) {
      return acquire({flat.storage,
                      {runs, length},
                      {std::max(stride, length), 1},
                      flat.offset + begin,
                      flat.dtype});
    };
    const View spread = view(array, in_array, array_stride);
    const View packed = view(buffer, in_buffer, buffer_stride);
    kernels::launch(buffer.device(),
                    packs ? kernels::Copy{spread, packed} : kernels::Copy{packed, spread});
  }
};

}  // namespace

std::vector<bool> choose_packed(const std::vector<int64_t>& largest_shards) {
  const auto is_small = [](int64_t bytes) { return bytes < int64_t{1} << 20; };
  std::vector<bool> packed(largest_shards.size());
  if (std::ranges::count_if(largest_shards, is_small) > 1) {
    std::transform(largest_shards.begin(), largest_shards.end(), packed.begin(), is_small);
  }
  return packed;
}

Packing::Packing(int arrays, int rows, RunOf run_of)
    : arrays_(arrays), run_of_(std::move(run_of)), lengths_(rows), starts_(rows + 1) {
  for (int row = 0; row < rows; ++row) {
    for (int array = 0; array < arrays; ++array) lengths_[row] += run_of_(array, row).count;
    starts_[row + 1] = starts_[row] + lengths_[row];
  }
}

bool Packing::pad() {
  const int64_t longest = std::ranges::max(lengths_);
  if (longest * std::ssize(lengths_) > size() + size() / 16) return false;
  for (int64_t row = 0; row < std::ssize(starts_); ++row) starts_[row] = row * longest;
  return true;
}

std::vector<Range> Packing::runs_in(int index) const {
  std::vector<Range> runs;
  int64_t place = starts_[index];
  for (int array = 0; array < arrays_; ++array) {
    place += runs.emplace_back(Range{place, run_of_(array, index).count}).count;
  }
  return runs;
}

void Packing::copy(std::span<const Array> arrays, const Array& buffer, bool packs) const {
  if (!holds_values(buffer.device())) return;
  const Span span("packing messages");
  std::vector<int64_t> places = starts_;
  for (int array = 0; array < arrays_; ++array) {
    EvenRuns even;
    for (int row = 0; row < std::ssize(lengths_); ++row) {
      const Range run = run_of_(array, row);
      if (run.count > 0 && !even.take(run, places[row])) {
        even.copy(arrays[array], buffer, packs);
        even = {1, run.count, run.begin, places[row]};
      }
      places[row] += run.count;
    }
    even.copy(arrays[array], buffer, packs);
  }
}

}  // namespace lockstep::zero
