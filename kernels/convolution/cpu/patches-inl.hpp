// Moving the pieces of patches.hpp with vectors.
#if defined(LOCKSTEP_PATCHES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_PATCHES_INL
#undef LOCKSTEP_PATCHES_INL
#else
#define LOCKSTEP_PATCHES_INL
#endif

#include "kernels/convolution/cpu/patches.hpp"
#include "kernels/simd/simd-inl.hpp"
#include "runtime/threads/parallel.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {

using cpu::Band;
using cpu::Patches;
using cpu::Piece;
using cpu::Planes;
using cpu::Windows;

HWY_INLINE Ints lanes_of(const Piece& piece) { return hn::LoadU(kInts, piece.lanes); }

HWY_INLINE Mask used_lanes(const Piece& piece) {
  return hn::RebindMask(kFloats, hn::Gt(lanes_of(piece), hn::Set(kInts, Piece::kUnused)));
}

/// A piece's order, held in registers.
struct Shuffle {
  HWY_INLINE explicit Shuffle(const Piece& piece)
      : order(hn::And(lanes_of(piece), hn::Set(kInts, kLanes - 1))),
        used(used_lanes(piece)),
        count(piece.count),
        first(piece.first) {}

  /// Unused lanes are zero.
  HWY_INLINE Floats apply(Floats values) const {
    return hn::IfThenElseZero(used,
                              hn::TableLookupLanes(values, hn::IndicesFromVec(kFloats, order)));
  }
  HWY_INLINE Floats read(const float* from) const { return apply(load(from, count)); }
  HWY_INLINE void add(Floats values, float* to) const {
    store(load(to, count) + apply(values), to, count);
  }

  Ints order;
  Mask used;
  int64_t count;
  bool first;
};

HWY_INLINE Floats read_piece(const Piece& piece, const Planes& planes) {
  return Shuffle(piece).read(planes.at(0, piece.offset));
}

/// Calls work(band, patches, group) on the rank's threads for each band of each group, with
/// `patches` prepared to read `input`.
template <class Work>
void for_each_band(const Windows& windows, const View& input, const Work& work) {
  const int64_t groups = windows.geometry.groups;
  const int64_t sets = windows.image_sets();
  parallel_for(windows.parts * sets * groups, 1, [&](int64_t begin, int64_t end) {
    Patches patches(windows, kLanes, cpu::planes_image_stride(input), Patches::Use::read);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t image = item / groups % sets * windows.band_images;
      const Band band = windows.band(item / groups / sets, image, windows.input[0]);
      patches.prepare(band);
      work(band, patches, item % groups);
    }
  });
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
