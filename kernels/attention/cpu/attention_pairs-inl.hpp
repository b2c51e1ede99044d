// Attention's dot products of bf16 operands, by VDPBF16PS. That instruction flushes subnormal
// numbers and attention does not, so it takes only operands that can give none. The bits are then
// those of plain multiply-adds.
#if defined(LOCKSTEP_ATTENTION_PAIRS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_ATTENTION_PAIRS_INL
#undef LOCKSTEP_ATTENTION_PAIRS_INL
#else
#define LOCKSTEP_ATTENTION_PAIRS_INL
#endif

#include "kernels/attention/cpu/attention_blocks-inl.hpp"
#include "kernels/matmul/cpu/gemm_pairs.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE::attention {

/// A block of keys or values, or a transposed strip of queries or of the output's gradients.
struct DotOperand {
  const float* floats = nullptr;
  const float* pairs = nullptr;  // null unless the instruction may take it
};

/// Multiplies by VDPBF16PS where it can, and otherwise by dot_products().
class DotProducts {
 public:
  /// There is room for this many operands of each kind, each under its own `index`.
  DotProducts(const Sizes& n, DType dtype, int64_t blocks, int64_t strips)
      : kernels_(dtype == DType::bfloat16 ? cpu::pair_kernels() : nullptr),
        width_(n.width),
        padded_(n.padded),
        height_(cpu::PairKernels::floats_for(n.width)) {
    if (kernels_ == nullptr) return;
    const int64_t floats = (blocks * kBlock + strips * kPanel) * height_;
    blocks_ = reinterpret_cast<float*>(thread_scratch(1, floats * sizeof(float)));
    strips_ = blocks_ + blocks * kBlock * height_;
  }

  /// `floats` is what pack() made of `count` rows of `from`.
  DotOperand block(int64_t index, const HeadRows& from, int64_t count, const float* floats) const {
    if (kernels_ == nullptr || has_tiny_element(floats, count * padded_)) return {floats};
    float* pairs = blocks_ + index * kBlock * height_;
    kernels_->pack_a(cpu::row_major(element_address(from.view, from.first), from.view.strides[2],
                                    DType::bfloat16),
                     count, width_, pairs);
    std::fill(pairs + count * height_, pairs + round_up(count, kRows) * height_, 0.0F);
    return {floats, pairs};
  }

  /// `floats` is what transpose() made.
  DotOperand strip(int64_t index, const float* floats) const {
    if (kernels_ == nullptr || has_tiny_element(floats, kQueries * padded_)) return {floats};
    float* pairs = strips_ + index * kPanel * height_;
    for (int64_t k = 0; k < width_; k += 2) {
      for (int64_t q = 0; q < kQueries; q += kLanes) {
        const Words high = hn::BitCast(kWords, load(floats + k * kQueries + q));
        const Words low = hn::BitCast(kWords, load(floats + (k + 1) * kQueries + q));
        store(hn::BitCast(kFloats, hn::Or(high, hn::ShiftRight<16>(low))),
              pairs + k / 2 * kPanel + q);
      }
    }
    return {floats, pairs};
  }

  /// scores[keys, kQueries] = scale × the tile's rows of `block` · `strip`, at least where seen.
  void operator()(const DotOperand& block, const DotOperand& strip, float scale,
                  const Visibility& seen, int64_t tile, float* scores, PrefetchQueue& soon) const {
    const int64_t first = tile % kBlock;
    if (block.pairs == nullptr || strip.pairs == nullptr) {
      return dot_products(block.floats + first * padded_, seen, tile, strip.floats, width_, padded_,
                          scale, scores, soon);
    }
    cpu::Tile product{.depth = (width_ + 1) / 2,
                      .a_row_stride = height_,
                      .a_step = 1,
                      .b = strip.pairs,
                      .out_stride = kQueries,
                      .alpha = scale};
    const Range keys = seen.keys(tile);
    for (int64_t key = keys.begin; key < keys.end; key += cpu::kTileRows) {
      soon.fetch_some();
      product.a = block.pairs + (first + key) * height_;
      product.out = scores + key * kQueries;
      kernels_->tile_function(std::min<int64_t>(cpu::kTileRows, keys.end - key),
                              kQueries / cpu::PairKernels::kLanes)(product);
    }
  }

 private:
  static constexpr int64_t kPanel = cpu::PairKernels::kColumns;

  /// Any other bf16 number is a multiple of 2^-63, so sums of products are multiples of FLT_MIN.
  static bool has_tiny_element(const float* values, int64_t count) {
    Floats largest_tiny = splat(0);
    for (int64_t i = 0; i < count; i += kLanes) {
      const Floats size = hn::Abs(load(values + i));
      largest_tiny = hn::Max(largest_tiny, hn::IfThenElseZero(size < splat(0x1p-56F), size));
    }
    return max_of_lanes(largest_tiny) > 0;
  }

  const cpu::PairKernels* kernels_;
  int64_t width_, padded_, height_;
  float* blocks_ = nullptr;
  float* strips_ = nullptr;
};

}  // namespace lockstep::kernels::HWY_NAMESPACE::attention
HWY_AFTER_NAMESPACE();

#endif
