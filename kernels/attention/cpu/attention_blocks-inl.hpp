// Copies blocks of attention's strided operands into padded fp32 scratch, where the tiles work.
#if defined(LOCKSTEP_ATTENTION_BLOCKS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_ATTENTION_BLOCKS_INL
#undef LOCKSTEP_ATTENTION_BLOCKS_INL
#else
#define LOCKSTEP_ATTENTION_BLOCKS_INL
#endif

#include <utility>

#include "kernels/attention/cpu/attention_tiles-inl.hpp"
#include "kernels/simd/rows.hpp"
#include "kernels/simd/transpose-inl.hpp"
#include "runtime/threads/parallel.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE::attention {

/// The queries, and the keys, that are packed at a time. It bounds the scratch memory.
constexpr int64_t kBlock = 256;

struct Sizes {
  int64_t heads, kv_heads, queries, keys, width, padded;

  explicit Sizes(const AttentionProblem& p)
      : heads(p.query.shape[1]),
        kv_heads(p.key.shape[1]),
        queries(p.query.shape[2]),
        keys(p.key.shape[2]),
        width(p.query.shape[3]),
        padded(round_up(width, kColumns)) {}
  int64_t group() const { return heads / kv_heads; }
};

/// A block of one head's queries or keys: a thread's unit of work.
struct Task {
  int64_t batch, head, first;
};

/// Hands out consecutive pieces of the thread's scratch memory.
class Workspace {
 public:
  Workspace(int64_t rows, int64_t padded, int64_t tiles)
      : padded_(padded),
        next_(reinterpret_cast<float*>(
            thread_scratch(0, (rows * padded + tiles * kTile) * sizeof(float)))) {}
  float* rows(int64_t count) { return std::exchange(next_, next_ + count * padded_); }
  float* tile() { return std::exchange(next_, next_ + kTile); }

 private:
  int64_t padded_;
  float* next_;
};

/// Rows of one head of a [batch, heads, time, width] view.
struct HeadRows {
  const View& view;
  int64_t first;

  HeadRows(const View& view, int64_t batch, int64_t head, int64_t row)
      : view(view),
        first(batch * view.strides[0] + head * view.strides[1] + row * view.strides[2]) {}
  int64_t offset(int64_t row) const { return first + row * view.strides[2]; }

  void expect(int64_t rows, PrefetchQueue& queue) const {
    const int64_t size = element_size(view.dtype);
    queue.add(element_address(view, first), rows, view.shape[3] * size, view.strides[2] * size);
  }
};

/// to[all_rows, padded] = factor × the first `rows` rows, and zeros around them.
inline void pack(const HeadRows& from, int64_t rows, float factor, float* to, int64_t all_rows,
                 int64_t padded) {
  const int64_t width = from.view.shape[3];
  const int64_t stride = from.view.strides[2];
  if (from.view.dtype == DType::float32 && width == padded) {
    const float* values = from.view.data<float>() + from.first;
    for (int64_t row = 0; row < rows; ++row, values += stride, to += padded) {
      for (int64_t i = 0; i < padded; i += kColumns) {
        store(load(values + i) * splat(factor), to + i);
        store(load(values + i + kLanes) * splat(factor), to + i + kLanes);
      }
    }
  } else {
    for (int64_t row = 0; row < rows; ++row, to += padded) {
      const float* values = read_row(from.view, from.offset(row), width, to);
      for (int64_t i = 0; i < padded; i += kLanes) {
        const int64_t lanes = std::min(kLanes, width - i);
        store(lanes > 0 ? load(values + i, lanes) * splat(factor) : splat(0), to + i);
      }
    }
  }
  std::fill_n(to, (all_rows - rows) * padded, 0.0F);
}

/// to[padded, kQueries] = from[kQueries, padded]ᵀ
inline void transpose(const float* from, int64_t padded, float* to) {
  for (int64_t row = 0; row < kQueries; row += kLanes) {
    transpose_lanes(from + row * padded, padded, padded, to + row, kQueries);
  }
}

/// Packs a block of keys and values, and returns how many there are.
inline int64_t pack_block(const AttentionProblem& p, const Sizes& n, int64_t batch, int64_t kv_head,
                          int64_t first, float* keys, float* values) {
  const int64_t count = std::min(kBlock, n.keys - first);
  pack({p.key, batch, kv_head, first}, count, 1, keys, round_up(count, kRows), n.padded);
  pack({p.value, batch, kv_head, first}, count, 1, values, round_up(count, kRows), n.padded);
  return count;
}

inline void expect_keys(const AttentionProblem& p, const Task& keys, PrefetchQueue& soon) {
  const int64_t count = std::min(kBlock, p.key.shape[2] - keys.first);
  for (const View* view : {&p.key, &p.value})
    HeadRows(*view, keys.batch, keys.head, keys.first).expect(count, soon);
}

}  // namespace lockstep::kernels::HWY_NAMESPACE::attention
HWY_AFTER_NAMESPACE();

#endif
