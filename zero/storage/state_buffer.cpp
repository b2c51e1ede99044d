#include "zero/storage/state_buffer.hpp"

#include "kernels/copy/copy.hpp"
#include "runtime/context.hpp"
#include "runtime/device/backend.hpp"
#include "runtime/scoped_value.hpp"
#include "zero/storage/pinned_copies.hpp"
#include "zero/storage/scratch_file.hpp"

namespace lockstep::zero {
namespace {

void copy_flat(const Array& from, const Array& to, Device device) {
  if (from.device() == to.device())
    return kernels::launch(to.device(), kernels::Copy{acquire(from), acquire(to)});
  Stream& stream = current_stream(device);
  stream.copy(acquire(to).address, acquire(from).address, from.bytes());
  if (to.device() == Device::cpu) stream.synchronize();
}

}  // namespace

struct StateBuffer::Extent {
  std::shared_ptr<ScratchFile> file;
  int64_t bytes;
  int64_t offset;

  Extent(std::shared_ptr<ScratchFile> scratch, int64_t bytes)
      : file(std::move(scratch)), bytes(bytes), offset(file->allocate(bytes)) {}
  ~Extent() { file->free(offset, bytes); }
};

Array allocate(int64_t count, DType dtype, Device device, const Label& label, Arena arena) {
  const ScopedValue labelled(Context::current().label, label);
  return Array::empty({count}, dtype, device, arena);
}

Array converted(const Array& values, DType dtype, Device device, Arena arena, const Label& label) {
  if (values.dtype == dtype) return values;
  Array result = allocate(values.numel(), dtype, device, label, arena);
  kernels::launch(result.device(), kernels::Copy{acquire(values), acquire(result)});
  return result;
}

StateBuffer::StateBuffer(const Place& place, int64_t count, DType dtype, const Label& label)
    : device_(place.device), count_(count), dtype_(dtype), label_(label) {
  if (place.offload == Offload::disk) {
    extent_ = std::make_shared<Extent>(place.file, count * element_size(dtype));
  } else {
    arena_ = place.offload == Offload::cpu ? Arena::host : Arena::compute;
    array_ = allocate(count, dtype, device_, label, arena_);
    if (device_ == Device::cuda && arena_ == Arena::host) {
      pinned_ = std::make_shared<PinnedCopies>(array_);
    }
  }
}

StateBuffer::StateBuffer(Array array, const Label& label)
    : array_(std::move(array)),
      device_(array_.device()),
      count_(array_.numel()),
      dtype_(array_.dtype),
      label_(label) {
  array_.storage->relabel(label);
}

Array StateBuffer::borrow_blank(Range range, Arena arena) const {
  if (pinned_ && arena == Arena::host) pinned_->finish();
  if (is_in(arena)) return array_.flat(range.begin, range.count);
  return allocate(range.count, dtype_, device_, label_, arena);
}

Array StateBuffer::borrow(Range range, Arena arena) const {
  Array piece = borrow_blank(range, arena);
  read(range.begin, piece);
  if (extent_) {
    const int64_t next = range.begin + range.count;
    read_ahead({next, std::min(range.count, count_ - next)});
  }
  return piece;
}

Event StateBuffer::start_copy(const Array& from, const Array& to) const {
  if (from.numel() == 0 || (from.storage == to.storage && from.offset == to.offset)) return nullptr;
  if (arena_ == Arena::host) traffic().with_host += from.bytes();
  if (pinned_ && from.device() != to.device()) return pinned_->start(from, to);
  if (pinned_) pinned_->finish();
  copy_flat(from, to, device_);
  return nullptr;
}

void StateBuffer::copy(const Array& from, const Array& to) const {
  if (const Event done = start_copy(from, to)) current_stream(device_).wait(done);
}

Event StateBuffer::start_read(int64_t begin, const Array& into) const {
  if (pinned_) return start_copy(array_.flat(begin, into.numel()), into);
  read(begin, into);
  return nullptr;
}

void StateBuffer::read(int64_t begin, const Array& into) const {
  if (array_) return copy(array_.flat(begin, into.numel()), into);
  if (into.device() != Device::cuda) {
    const int64_t offset = extent_->offset + begin * element_size(dtype_);
    return extent_->file->read(offset, acquire(into).address, into.bytes());
  }
  for_each_piece(into.numel(), kPiece, [&](Range piece) {
    const Array staged = borrow({begin + piece.begin, piece.count}, Arena::host);
    copy_flat(staged, into.flat(piece.begin, piece.count), device_);
  });
}

void StateBuffer::write(int64_t begin, const Array& values) const {
  if (array_) return copy(values, array_.flat(begin, values.numel()));
  if (values.device() != Device::cuda) {
    const int64_t offset = extent_->offset + begin * element_size(dtype_);
    return extent_->file->write(offset, acquire(values).address, values.bytes());
  }
  for_each_piece(values.numel(), kPiece, [&](Range piece) {
    const Array staged = borrow_blank(piece, Arena::host);
    copy_flat(values.flat(piece.begin, piece.count), staged, device_);
    write(begin + piece.begin, staged);
  });
}

void StateBuffer::read_ahead(Range range) const {
  if (!extent_) return;
  const int64_t size = element_size(dtype_);
  extent_->file->read_ahead(extent_->offset + range.begin * size, range.count * size);
}

}  // namespace lockstep::zero
