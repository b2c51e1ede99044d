#include "kernels/reduction/reduce.hpp"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "kernels/elementwise/cpu/formulas.hpp"
#include "kernels/reduction/reduce_layout.hpp"
#include "kernels/simd/elements.hpp"
#include "runtime/threads/parallel.hpp"

namespace lockstep::kernels::cpu {
namespace {

// A rule combines Values within a block, and the blocks' results as Totals.
struct FloatSum {
  using Value = float;
  using Total = double;
  static constexpr Value kStart = 0;
  static auto combine_blocks() { return float_function(Formula::add); }
  static auto combine(auto a, auto b) { return a + b; }
};

struct IntegerSum {
  using Value = int64_t;
  using Total = int64_t;
  static constexpr Value kStart = 0;
  static auto combine_blocks() { return integer_function(Formula::add); }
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
  static auto combine_blocks() {
    constexpr Formula kFormula = kLargest ? Formula::maximum : Formula::minimum;
    if constexpr (Limits::is_integer) {
      return integer_function(kFormula);
    } else {
      return float_function(kFormula);
    }
  }
  static T combine(T a, T b) { return ((kLargest ? b > a : b < a) | std::isnan(b)) ? b : a; }
};

constexpr int kLanes = 16;
constexpr int64_t kRowsPerBlock = 64;

/// Threads then do better to share rows, which they have in their caches, than columns.
bool is_tall(const ReduceLayout& layout) {
  return layout.outer == 1 && layout.inner > 1 && layout.length >= 4 * kRowsPerBlock &&
         layout.length * layout.inner >= 4 * kElementGrain;
}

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
    if (is_tall(layout_)) {
      reduce_tall_columns();
    } else if (layout_.inner > 1) {
      parallel_for(layout_.outer * layout_.inner, (grain / kLanes + 1) * kLanes,
                   [&](int64_t begin, int64_t end) { reduce_columns(begin, end); });
    } else {
      parallel_for(layout_.outer, grain,
                   [&](int64_t begin, int64_t end) { reduce_rows(begin, end); });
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

  /// The totals of `count` columns over `rows` rows, from element `start` on.
  void total_columns(int64_t start, int64_t rows, int64_t count, Total* totals) const {
    const BlockFunction<Value> combine_blocks = Rule::combine_blocks();
    alignas(64) Value buffer[kElementBlock];
    alignas(64) Value partial[kElementBlock];
    std::fill_n(totals, count, Rule::kStart);
    for (int64_t first = 0; first < rows; first += kRowsPerBlock) {
      const Value* so_far = in_.load(start + first * layout_.inner, count, partial);
      for (int64_t row = first + 1; row < std::min(rows, first + kRowsPerBlock); ++row) {
        const Value* values = in_.load(start + row * layout_.inner, count, buffer);
        combine_blocks(std::exchange(so_far, partial), values, nullptr, partial, count);
      }
      for (int64_t i = 0; i < count; ++i) totals[i] = Rule::combine(totals[i], so_far[i]);
    }
  }

  void store_totals(int64_t begin, int64_t count, const Total* totals) const {
    Value results[kElementBlock];
    for (int64_t i = 0; i < count; ++i) results[i] = finish(totals[i]);
    out_.store(begin, count, results);
  }

  /// Each output is combined down its own column, so any split among threads gives the same bits.
  void reduce_columns(int64_t begin, int64_t end) const {
    Total totals[kElementBlock];
    while (begin < end) {
      const int64_t column = begin % layout_.inner;
      const int64_t count = std::min({kElementBlock, end - begin, layout_.inner - column});
      total_columns((begin - column) * layout_.length + column, layout_.length, count, totals);
      store_totals(begin, count, totals);
      begin += count;
    }
  }

  /// The rows are cut into pieces by their number alone.
  void reduce_tall_columns() const {
    constexpr int64_t kMostPieces = 16;
    const int64_t length = layout_.length;
    const int64_t pieces = std::min(kMostPieces, length / kRowsPerBlock);
    std::vector<Total> totals(pieces * std::min(kElementBlock, layout_.inner));
    for (int64_t column = 0; column < layout_.inner; column += kElementBlock) {
      const int64_t count = std::min(kElementBlock, layout_.inner - column);
      parallel_for(pieces, 1, [&](int64_t begin, int64_t end) {
        for (int64_t piece = begin; piece < end; ++piece) {
          const int64_t first = length * piece / pieces;
          const int64_t rows = length * (piece + 1) / pieces - first;
          total_columns(first * layout_.inner + column, rows, count, &totals[piece * count]);
        }
      });
      for (int64_t piece = 1; piece < pieces; ++piece) {
        for (int64_t i = 0; i < count; ++i) {
          totals[i] = Rule::combine(totals[i], totals[piece * count + i]);
        }
      }
      store_totals(column, count, totals.data());
    }
  }

  ReduceLayout layout_;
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

const Register<Reduce> registered_reduce(Device::cpu, reduce);

}  // namespace
}  // namespace lockstep::kernels::cpu
