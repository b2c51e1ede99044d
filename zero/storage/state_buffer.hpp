#pragma once

#include "runtime/memory/array.hpp"
#include "zero/storage/pieces.hpp"
#include "zero/storage/place.hpp"

namespace lockstep::zero {

class PinnedCopies;

/// A flat array that waits on the device, on the host or on disk. Offload is no more than this:
/// all other code borrows pieces of it, and writes back those that it has changed.
class StateBuffer {
 public:
  /// The most that is borrowed at once from a buffer that may have to copy it.
  static constexpr int64_t kPiece = int64_t{1} << 20;

  StateBuffer() = default;
  /// Its values are not set.
  StateBuffer(const Place& place, int64_t count, DType dtype, const Label& label);
  /// Takes over a flat array on the compute device.
  StateBuffer(Array array, const Label& label);

  explicit operator bool() const { return array_ || extent_; }
  int64_t count() const { return count_; }
  DType dtype() const { return dtype_; }
  bool is_in(Arena arena) const { return array_ && arena_ == arena; }
  /// Calls work(range) for all elements, in pieces that are fit to be borrowed into `arena`.
  template <class Work>
  void in_pieces(const Work& work, Arena arena = Arena::compute) const {
    for_each_distinct_piece(device_, count_, is_in(arena) ? count_ : kPiece, work);
  }

  /// The elements themselves if they are in `arena`, and otherwise a copy there.
  Array borrow(Range range, Arena arena = Arena::compute) const;
  /// The same for elements that will only be written.
  Array borrow_blank(Range range, Arena arena = Arena::compute) const;
  /// Copies to or from a flat array of this type in any arena. Writing back what was borrowed
  /// without a copy costs nothing.
  void read(int64_t begin, const Array& into) const;
  void write(int64_t begin, const Array& values) const;
  void read_ahead(Range range) const;
  /// A read that may overlap with a GPU's kernels. Its compute lane must wait for the result before
  /// `into` is used or freed.
  Event start_read(int64_t begin, const Array& into) const;
  bool reads_can_overlap() const { return pinned_ != nullptr; }

 private:
  struct Extent;

  Event start_copy(const Array& from, const Array& to) const;
  void copy(const Array& from, const Array& to) const;

  Array array_;
  std::shared_ptr<PinnedCopies> pinned_;
  std::shared_ptr<Extent> extent_;
  Device device_ = Device::cpu;
  Arena arena_ = Arena::compute;
  int64_t count_ = 0;
  DType dtype_ = DType::float32;
  Label label_;
};

/// An array with the given label, whatever op is running.
Array allocate(int64_t count, DType dtype, Device device, const Label& label,
               Arena arena = Arena::compute);

/// A flat array in another type, in the same arena; itself if the type is the same.
Array converted(const Array& values, DType dtype, Device device, Arena arena, const Label& label);

}  // namespace lockstep::zero
