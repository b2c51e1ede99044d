#include "kernels/reduce.hpp"

#include <algorithm>
#include <limits>

#include "kernels/cpu/elements.hpp"
#include "runtime/parallel.hpp"

namespace lockstep::kernels::cpu {
namespace {

// A rule combines Values within a block, and the blocks' results as Totals.
struct FloatSum {
  using Value = float;
  using Total = double;
  static constexpr Value kStart = 0;
  static auto combine(auto a, auto b) { return a + b; }
};

struct IntegerSum {
  using Value = int64_t;
  using Total = int64_t;
  static constexpr Value kStart = 0;
  static Value combine(Value a, Value b) {
    return static_cast<Value>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  }
};

template <class T, bool kLargest>
struct Extreme {
  using Value = T;
  using Total = T;
  using Limits = std::numeric_limits<T>;
  static constexpr T kTop = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static constexpr T kBottom = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  static constexpr T kStart = kLargest ? kBottom : kTop;
  static T combine(T a, T b) { return ((kLargest ? b > a : b < a) | (b != b)) ? b : a; }
};

constexpr int kLanes = 16;

/// The input as [outer, length, inner], of which the middle is reduced.
struct Layout {
  Shape order;
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  Layout(const Shape& in, const Shape& out) {
    int split = in.size();
    while (split > 0 && in[split - 1] == out[split - 1]) inner *= in[--split];
    const int64_t outputs = out.numel();
    length = in.numel() / outputs;
    // Vectors run along the trailing axes where those are long. Failing that they run along the
    // reduced axes, and where those are short as well, along all outputs.
    if (inner < kLanes) {
      split = length < kLanes ? 0 : in.size();
      inner = length < kLanes ? outputs : 1;
    }
    outer = outputs / inner;
    append_kept(in, out, 0, split);
    for (int axis = 0; axis < in.size(); ++axis) {
      if (in[axis] != out[axis]) order.push_back(axis);
    }
    append_kept(in, out, split, in.size());
  }

  void append_kept(const Shape& in, const Shape& out, int first, int last) {
    for (int axis = first; axis < last; ++axis) {
      if (in[axis] == out[axis]) order.push_back(axis);
    }
  }
};

template <class Rule>
class Reducer {
  using Value = typename Rule::Value;
  using Total = typename Rule::Total;

 public:
  explicit Reducer(const Reduce& kernel)
      : layout_(kernel.in.shape, kernel.out.shape),
        in_(kernel.in, layout_.order),
        out_(kernel.out),
        divides_(kernel.kind == Reduce::Kind::mean) {}

  void run() const {
    const int64_t grain = 2 * kElementGrain / std::max<int64_t>(layout_.length, 1);
    if (layout_.inner > 1) {
      parallel_for(layout_.outer * layout_.inner, (grain / kLanes + 1) * kLanes,
                   [&](int64_t begin, int64_t end) { reduce_columns(begin, end); });
    } else {
      parallel_for(layout_.outer, grain, [&](int64_t begin, int64_t end) { reduce_rows(begin, end); });
    }
  }

 private:
  static Value reduce_block(const Value* values, int64_t count) {
    Value lanes[kLanes];
    std::fill_n(lanes, kLanes, Rule::kStart);
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
#pragma GCC unroll 4
      for (int j = 0; j < kLanes; ++j) lanes[j] = Rule::combine(lanes[j], values[i + j]);
    }
    for (int j = 0; j < 4; ++j) {
      lanes[j] = Rule::combine(Rule::combine(lanes[j], lanes[j + 8]),
                               Rule::combine(lanes[j + 4], lanes[j + 12]));
    }
    Value result =
        Rule::combine(Rule::combine(lanes[0], lanes[2]), Rule::combine(lanes[1], lanes[3]));
    for (; i < count; ++i) result = Rule::combine(result, values[i]);
    return result;
  }

  static void combine_into(Value* __restrict sums, const Value* __restrict values, int64_t count) {
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
#pragma GCC unroll 4
      for (int j = 0; j < kLanes; ++j) sums[i + j] = Rule::combine(sums[i + j], values[i + j]);
    }
    for (; i < count; ++i) sums[i] = Rule::combine(sums[i], values[i]);
  }

  Value finish(Total total) const {
    return static_cast<Value>(divides_ ? total / static_cast<Total>(layout_.length) : total);
  }

  Total reduce_range(int64_t begin, int64_t end) const {
    Value buffer[kElementBlock];
    Total total = Rule::kStart;
    for (; begin < end; begin += kElementBlock) {
      const int64_t count = std::min(kElementBlock, end - begin);
      total = Rule::combine(total, reduce_block(in_.load(begin, count, buffer), count));
    }
    return total;
  }

  /// A long row is cut into pieces by its length alone, which threads may share.
  Total reduce_row(int64_t row) const {
    constexpr int64_t kMostPieces = 64;
    const int64_t length = layout_.length;
    const int64_t start = row * length;
    if (length <= 2 * kElementGrain) return reduce_range(start, start + length);
    const int64_t piece = (length / (kMostPieces * kElementGrain) + 1) * kElementGrain;
    const int64_t pieces = (length + piece - 1) / piece;
    Total totals[kMostPieces];
    parallel_for(pieces, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        totals[i] = reduce_range(start + i * piece, start + std::min(length, (i + 1) * piece));
      }
    });
    for (int64_t i = 1; i < pieces; ++i) totals[0] = Rule::combine(totals[0], totals[i]);
    return totals[0];
  }

  void reduce_rows(int64_t begin, int64_t end) const {
    Value results[kElementBlock];
    for (; begin < end; begin += kElementBlock) {
      const int64_t count = std::min(kElementBlock, end - begin);
      for (int64_t i = 0; i < count; ++i) results[i] = finish(reduce_row(begin + i));
      out_.store(begin, count, results);
    }
  }

  /// Each output is combined down its own column, so any split among threads gives the same bits.
  void reduce_columns(int64_t begin, int64_t end) const {
    constexpr int64_t kRowsPerBlock = 64;
    const auto& [order, outer, length, inner] = layout_;
    Value buffer[kElementBlock];
    Value partial[kElementBlock];
    Total totals[kElementBlock];
    while (begin < end) {
      const int64_t column = begin % inner;
      const int64_t count = std::min({kElementBlock, end - begin, inner - column});
      const int64_t start = (begin - column) * length + column;
      std::fill_n(totals, count, Rule::kStart);
      for (int64_t first = 0; first < length; first += kRowsPerBlock) {
        std::fill_n(partial, count, Rule::kStart);
        for (int64_t row = first; row < std::min(length, first + kRowsPerBlock); ++row) {
          combine_into(partial, in_.load(start + row * inner, count, buffer), count);
        }
        for (int64_t i = 0; i < count; ++i) totals[i] = Rule::combine(totals[i], partial[i]);
      }
      for (int64_t i = 0; i < count; ++i) partial[i] = finish(totals[i]);
      out_.store(begin, count, partial);
      begin += count;
    }
  }

  Layout layout_;
  Elements in_;
  Elements out_;
  bool divides_;
};

template <class Rule>
void reduce_by(const Reduce& kernel) {
  Reducer<Rule>(kernel).run();
}

void reduce(const Reduce& kernel, Stream&) {
  if (kernel.out.numel() == 0) return;
  const bool floating = is_floating(kernel.in.dtype);
  switch (kernel.kind) {
    case Reduce::Kind::sum:
      return (floating ? reduce_by<FloatSum> : reduce_by<IntegerSum>)(kernel);
    case Reduce::Kind::mean:
      return reduce_by<FloatSum>(kernel);
    case Reduce::Kind::max:
      return (floating ? reduce_by<Extreme<float, true>>
                       : reduce_by<Extreme<int64_t, true>>)(kernel);
    case Reduce::Kind::min:
      return (floating ? reduce_by<Extreme<float, false>>
                       : reduce_by<Extreme<int64_t, false>>)(kernel);
  }
}

template <class T>
void find_extremes(const FindExtreme& kernel) {
  const int64_t length = kernel.in.shape[-1];
  const Elements in(kernel.in), values(kernel.values), indices(kernel.indices);
  parallel_for(kernel.indices.numel(), kElementGrain / length, [&](int64_t begin, int64_t end) {
    T buffer[kElementBlock];
    for (int64_t row = begin; row < end; ++row) {
      T best = *in.load(row * length, 1, buffer);
      int64_t place = 0;
      for (int64_t first = 0; first < length && best == best; first += kElementBlock) {
        const int64_t count = std::min(kElementBlock, length - first);
        const T* block = in.load(row * length + first, count, buffer);
        for (int64_t i = 0; i < count; ++i) {
          if (kernel.largest ? block[i] <= best : block[i] >= best) continue;
          best = block[i];
          place = first + i;
          if (best != best) break;
        }
      }
      values.store(row, 1, &best);
      indices.store(row, 1, &place);
    }
  });
}

void find_extreme(const FindExtreme& kernel, Stream&) {
  (is_floating(kernel.in.dtype) ? find_extremes<float> : find_extremes<int64_t>)(kernel);
}

template <class Rule>
void sum_along_rows(const CumulativeSum& kernel) {
  using Value = typename Rule::Value;
  const int64_t length = kernel.in.shape[-1];
  const Elements in(kernel.in), out(kernel.out);
  parallel_for(kernel.in.numel() / length, kElementGrain / length, [&](int64_t begin, int64_t end) {
    Value buffer[kElementBlock];
    for (int64_t row = begin; row < end; ++row) {
      typename Rule::Total total = 0;
      for (int64_t done = 0; done < length; done += kElementBlock) {
        const int64_t count = std::min(kElementBlock, length - done);
        const int64_t first = kernel.from_back ? length - done - count : done;
        const Value* block = in.load(row * length + first, count, buffer);
        for (int64_t step = 0; step < count; ++step) {
          const int64_t i = kernel.from_back ? count - 1 - step : step;
          total = Rule::combine(total, block[i]);
          buffer[i] = static_cast<Value>(total);
        }
        out.store(row * length + first, count, buffer);
      }
    }
  });
}

void cumulative_sum(const CumulativeSum& kernel, Stream&) {
  if (kernel.in.numel() == 0) return;
  (is_floating(kernel.in.dtype) ? sum_along_rows<FloatSum> : sum_along_rows<IntegerSum>)(kernel);
}

const Register<Reduce> registered_reduce(Device::cpu, reduce);
const Register<FindExtreme> registered_find_extreme(Device::cpu, find_extreme);
const Register<CumulativeSum> registered_cumulative_sum(Device::cpu, cumulative_sum);

}  // namespace
}  // namespace lockstep::kernels::cpu
