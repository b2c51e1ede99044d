#include "lockstep/autograd/interop.hpp"

#include <algorithm>

#include "autograd/tape/tensor_impl.hpp"
#include "runtime/device/backend.hpp"

namespace lockstep {
namespace {

class ForeignMemory final : public Provider {
 public:
  ForeignMemory(void* data, std::shared_ptr<void> owner)
      : data_(std::make_shared<std::shared_ptr<void>>(std::move(owner)), data) {}
  std::shared_ptr<void> acquire() override { return data_; }

 private:
  std::shared_ptr<void> data_;
};

bool has_negative(const Shape& values) {
  return std::ranges::any_of(values, [](int64_t value) { return value < 0; });
}

}  // namespace

Tensor from_blob(void* data, const Shape& shape, const BlobOptions& options) {
  const Op op("from_blob", {});
  const Shape strides = options.strides.value_or(contiguous_strides(shape));
  if (strides.size() != shape.size() || has_negative(shape) || has_negative(strides)) {
    fail_op(op, "the shape is {} and the strides are {}; give one for each axis, and none negative",
            shape, strides);
  }
  if (shape.numel() == 0) return empty(shape, options.dtype, options.device);
  if (data == nullptr || reinterpret_cast<uintptr_t>(data) % element_size(options.dtype) != 0) {
    fail_op(op, "{} is no address of {} values; it must be a multiple of {} and not null", data,
            options.dtype, element_size(options.dtype));
  }
  auto memory = std::make_shared<ForeignMemory>(data, options.owner);
  return wrap({std::make_shared<Storage>(std::move(memory), options.device), shape, strides, 0,
               options.dtype});
}

void write_in_place(const Tensor& tensor, const std::function<void(const View&)>& write) {
  // Under checkpoint() all changes count as recorded, even those that no gradient goes through.
  const std::shared_ptr<TensorImpl>& base = impl_of(tensor).base;
  const bool recorded = write_is_recorded(tensor) &&
                        (tensor.requires_grad() || (base && Tensor(base).requires_grad()));
  const Op op("write_in_place", {tensor});
  if (recorded) {
    fail_op(op, "the graph cannot record this change; make it under NoGrad, or inside an Op");
  }
  const View view = acquire(tensor);
  try {
    write(view);
  } catch (...) {
    mark_written(tensor);  // some values may have changed
    throw;
  }
  mark_written(tensor);
}

void* cuda_stream() { return current_stream(Device::cuda).native(); }

}  // namespace lockstep
