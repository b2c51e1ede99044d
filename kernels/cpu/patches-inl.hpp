// Moving the pieces of patches.hpp with vectors.
#if defined(LOCKSTEP_PATCHES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_PATCHES_INL
#undef LOCKSTEP_PATCHES_INL
#else
#define LOCKSTEP_PATCHES_INL
#endif

#include "kernels/cpu/patches.hpp"
#include "kernels/cpu/simd-inl.hpp"
#include "runtime/parallel.hpp"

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

/// `values` in the order of the piece's lanes; unused lanes are zero.
HWY_INLINE Floats rearranged(const Piece& piece, Floats values) {
  const Ints order = hn::And(lanes_of(piece), hn::Set(kInts, kLanes - 1));
  return hn::IfThenElseZero(used_lanes(piece),
                            hn::TableLookupLanes(values, hn::IndicesFromVec(kFloats, order)));
}

HWY_INLINE Floats read_piece(const Piece& piece, const Planes& planes, int64_t channel) {
  return rearranged(piece, load(planes.at(channel, piece.offset), piece.count));
}

HWY_INLINE void add_piece(const Piece& piece, Floats values, const Planes& planes,
                          int64_t channel) {
  float* to = planes.at(channel, piece.offset);
  const int64_t count = piece.count;
  store(load(to, count) + rearranged(piece, values), to, count);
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
