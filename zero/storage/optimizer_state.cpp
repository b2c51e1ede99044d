#include "zero/storage/optimizer_state.hpp"

#include "kernels/copy/copy.hpp"
#include "kernels/quantization/state_blocks.hpp"
#include "kernels/update/gradient_sums.hpp"

namespace lockstep::zero {
namespace {

using kernels::kStateBlock;
static_assert(kernels::kNormChunk % kStateBlock == 0);

DType code_type(StateType type) {
  return type == StateType::fp32   ? DType::float32
         : type == StateType::bf16 ? DType::bfloat16
                                   : DType::uint8;
}

Range scales_of(Range range) {
  return {range.begin / kStateBlock, (range.count + kStateBlock - 1) / kStateBlock};
}

StateBuffer zeroed(const Place& place, int64_t count, DType dtype, const Label& label,
                   Arena arena) {
  StateBuffer buffer(place, count, dtype, label);
  const auto clear = [&](Range piece) {
    const Array values = buffer.borrow_blank(piece, arena);
    kernels::launch(values.device(), kernels::Fill{acquire(values), 0});
    buffer.write(piece.begin, values);
  };
  buffer.in_pieces(clear, arena);
  return buffer;
}

}  // namespace

OptimizerState::OptimizerState(const Place& place, Range range, StateType type, const Label& label,
                               Arena arena)
    : codes_(zeroed(place, range.count, code_type(type), label, arena)),
      first_(range.begin),
      device_(place.device),
      label_(label) {
  if (type == StateType::int8)
    scales_ = zeroed(place, scales_of(range).count, DType::int32, label, arena);
}

Array OptimizerState::borrow(Range range, Arena arena) const {
  const Array codes = codes_.borrow(range, arena);
  if (!scales_) return converted(codes, DType::float32, device_, arena, label_);
  Array values = borrow_blank(range, arena);
  kernels::launch(
      values.device(),
      kernels::UnpackState{acquire(codes), acquire(scales_.borrow(scales_of(range), arena)),
                           acquire(values)});
  return values;
}

Array OptimizerState::borrow_blank(Range range, Arena arena) const {
  if (codes_.dtype() == DType::float32) return codes_.borrow_blank(range, arena);
  return allocate(range.count, DType::float32, device_, label_, arena);
}

void OptimizerState::write(int64_t begin, const Array& values, Arena arena, uint64_t key) const {
  if (codes_.dtype() == DType::float32) return codes_.write(begin, values);
  const Range range{begin, values.numel()};
  const Array codes = codes_.borrow_blank(range, arena);
  const Array scales = scales_ ? scales_.borrow_blank(scales_of(range), arena) : Array();
  kernels::launch(values.device(), kernels::PackState{acquire(values), acquire(codes),
                                                      acquire(scales), key, first_ + begin});
  codes_.write(begin, codes);
  if (scales_) scales_.write(scales_of(range).begin, scales);
}

StateBuffer OptimizerState::in_fp32() const {
  if (codes_.dtype() == DType::float32) return codes_;
  return {borrow({0, count()}, Arena::compute), label_};
}

DType OptimizerState::exact_dtype() const { return scales_ ? DType::bfloat16 : codes_.dtype(); }

Array OptimizerState::borrow_exact(Range range) const {
  if (!scales_) return codes_.borrow(range, arena());
  return converted(borrow(range, arena()), DType::bfloat16, device_, arena(), label_);
}

const char* name_of(StateType type) {
  return type == StateType::int8 ? "int8" : to_string(code_type(type));
}

int64_t optimizer_state_bytes(StateType type, int64_t count) {
  const int64_t scales = type == StateType::int8 ? scales_of({0, count}).count : 0;
  return count * element_size(code_type(type)) + scales * element_size(DType::int32);
}

}  // namespace lockstep::zero
