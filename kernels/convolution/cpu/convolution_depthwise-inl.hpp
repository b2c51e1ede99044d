// One band of one channel where each filter sees one plane. There is no matrix product to speak of,
// so the pieces are multiplied as they are read.
#if defined(LOCKSTEP_CONVOLUTION_DEPTHWISE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CONVOLUTION_DEPTHWISE_INL
#undef LOCKSTEP_CONVOLUTION_DEPTHWISE_INL
#else
#define LOCKSTEP_CONVOLUTION_DEPTHWISE_INL
#endif

#include "kernels/convolution/cpu/patches-inl.hpp"
#include "kernels/simd/rows.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {

HWY_INLINE Floats splat_element(const View& view, int64_t offset) {
  float converted = 0;
  return splat(*read_row(view, offset, 1, &converted));
}

/// A band's pixels of one channel, filled up to a whole vector with zeros.
struct BandRow {
  BandRow(const View& images, const Band& band, int64_t channel) {
    store(splat(0), values + (band.pixels - 1) / kLanes * kLanes);
    cpu::read_pixels(images, band, channel, 0, band.pixels, values);
  }
  HWY_ALIGN float values[cpu::kMostBandPixels];
};

inline void depthwise_forward(const Conv& k, int64_t taps, const Band& band, const Patches& patches,
                              int64_t channel) {
  const Planes planes = cpu::read_planes(k.input, band, patches, channel, 1);
  HWY_ALIGN float sums[cpu::kMostBandPixels];
  const Floats bias = k.bias ? splat_element(k.bias, channel) : splat(0);
  for (int64_t i = 0; i < band.pixels; i += kLanes) store(bias, sums + i);
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Floats weight = splat_element(k.weight, channel * taps + tap);
    for (const Piece& piece : patches.pieces(tap, 0, band.pixels)) {
      float* sum = sums + piece.pixel;
      store(hn::MulAdd(weight, read_piece(piece, planes), load(sum)), sum);
    }
  }
  cpu::write_pixels(k.output, band, channel, 0, band.pixels, sums);
}

inline void depthwise_input_grad(const ConvInputGrad& k, int64_t taps, const Band& band,
                                 const Patches& patches, int64_t channel, const Planes planes) {
  const BandRow grad(k.grad_output, band, channel);
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Floats weight = splat_element(k.weight, channel * taps + tap);
    for (const Piece& piece : patches.pieces(tap, 0, band.pixels)) {
      Shuffle(piece).add(weight * load(grad.values + piece.pixel), planes.at(0, piece.offset));
    }
  }
}

inline void depthwise_weight_grad(const ConvWeightGrad& k, int64_t taps, const Band& band,
                                  const Patches& patches, int64_t channel, float* sums) {
  const Planes planes = cpu::read_planes(k.input, band, patches, channel, 1);
  const BandRow grad(k.grad_output, band, channel);
  for (int64_t tap = 0; tap < taps; ++tap) {
    sums[tap] += sum_vectors(band.pixels, [&](int64_t i, int64_t) LOCKSTEP_INLINE {
      Floats seen = splat(0);
      for (const Piece& piece : patches.pieces(tap, i, 1)) {
        seen = hn::Or(seen, read_piece(piece, planes));
      }
      return seen * load(grad.values + i);
    });
  }
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
