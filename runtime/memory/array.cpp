#include "runtime/memory/array.hpp"

#include "runtime/context.hpp"
#include "runtime/fail.hpp"
#include "runtime/profiling/spans.hpp"

namespace lockstep {
namespace {

int64_t checked_bytes(const Shape& shape, DType dtype) {
  constexpr int64_t kMostBytes = int64_t{1} << 56;
  int64_t bytes = element_size(dtype);
  for (int64_t size : shape) {
    if (size < 0) fail("a tensor cannot have the shape {}: sizes must not be negative", shape);
    if (__builtin_mul_overflow(bytes, size, &bytes) || bytes > kMostBytes) {
      fail<OutOfMemory>("a tensor of shape {} is larger than any memory", shape);
    }
  }
  return bytes;
}

}  // namespace

Shape contiguous_strides(const Shape& shape) {
  Shape strides = shape;
  int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[axis] > 1 ? shape[axis] : 1;
  }
  return strides;
}

bool is_contiguous(const Shape& shape, const Shape& strides) {
  int64_t expected = 1;
  bool in_order = true;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    in_order &= shape[axis] == 1 || strides[axis] == expected;
    expected *= shape[axis];
  }
  return in_order || expected == 0;
}

bool View::is_contiguous() const { return lockstep::is_contiguous(shape, strides); }
bool Array::is_contiguous() const { return lockstep::is_contiguous(shape, strides); }

Array Array::empty(const Shape& shape, DType dtype, Device device, Arena arena) {
  return over(std::make_shared<Storage>(checked_bytes(shape, dtype), device, arena), shape, dtype);
}

Array Array::over(std::shared_ptr<Storage> storage, const Shape& shape, DType dtype) {
  return {std::move(storage), shape, contiguous_strides(shape), 0, dtype};
}

View acquire(const Array& array) {
  const auto& [storage, shape, strides, offset, dtype] = array;
  if (!storage) return {};
  if (is_profiling()) count_bytes(array.bytes());
  View view{nullptr, shape, strides, dtype, storage->device()};
  std::byte* start = storage->address();
  if (Provider* provider = storage->provider()) {
    view.hold = provider->acquire();
    start = static_cast<std::byte*>(view.hold.get());
  } else {
    view.hold = storage;
  }
  view.address = start + offset * element_size(dtype);
  return view;
}

bool Array::is_exclusive() const {
  return storage.use_count() == 1 && storage->provider() == nullptr && is_contiguous();
}

Array Array::flat(int64_t begin, int64_t count) const {
  return {storage, {count}, {1}, offset + begin, dtype};
}

void Array::upload(const void* from) const {
  Stream& stream = current_stream(device());
  const View view = acquire(*this);
  stream.copy(view.address, from, bytes());
}

void Array::download(void* to) const {
  if (!holds_values(device())) {
    const char* module = Context::current().label.module;
    fail("{} reads the values of a tensor on the meta device, which has only a shape",
         *module == '\0' ? "the program" : fmt::format("the module '{}'", module));
  }
  Stream& stream = current_stream(device());
  const View view = acquire(*this);
  stream.copy(to, view.address, bytes());
  stream.synchronize();
}

void Array::download_if_any(void* to) const {
  if (holds_values(device())) download(to);
}

}  // namespace lockstep
