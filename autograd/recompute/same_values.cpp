#include "autograd/recompute/same_values.hpp"

#include <cstring>

#include "autograd/tape/arrays.hpp"
#include "lockstep/autograd/grad.hpp"
#include "runtime/philox.hpp"

namespace lockstep {

bool have_same_values(const Array& a, const Array& b) {
  if (a.shape != b.shape || a.dtype != b.dtype) return false;
  if (a.storage == b.storage && a.offset == b.offset && a.strides == b.strides) return true;
  const auto bytes_of = [](const Array& array) {
    const NoGrad no_grad;
    std::vector<std::byte> bytes(holds_values(array.device()) ? array.bytes() : 0);
    if (!bytes.empty()) array_of(wrap(array).contiguous()).download(bytes.data());
    return bytes;
  };
  return bytes_of(a) == bytes_of(b);
}

bool reads_same_part(std::string_view op, const Array& before, const Array& now) {
  // A view has the table's memory, so the op that reads the view compares it.
  if (op == "narrow" || op == "slice" || op == "select" || op == "unsqueeze") return true;
  if (op != "embedding" && op != "index_select" && op != "gather") return false;
  if (!is_floating(before.dtype) || before.shape.size() != now.shape.size()) return false;
  for (int axis = 0; axis < now.shape.size(); ++axis) {
    if (before.shape[axis] > now.shape[axis]) return false;
  }
  Array start = now;
  start.shape = before.shape;
  return have_same_values(before, start);
}

std::optional<uint64_t> hash_of_sample(const Array& array) {
  constexpr int64_t kSample = 16;
  const int64_t count = array.numel();
  if (array.device() != Device::cpu || count == 0) return {};
  const View view = acquire(array);
  const int64_t size = element_size(array.dtype);
  const bool is_dense = array.is_contiguous();
  uint64_t hash = 0;
  for (int64_t i = 0; i < std::min(count, kSample); ++i) {
    int64_t index = count <= kSample ? i : static_cast<int64_t>(mix(count, i) % count);
    int64_t offset = is_dense ? index : 0;
    for (int axis = array.shape.size() - 1; !is_dense && axis >= 0; --axis) {
      offset += index % array.shape[axis] * array.strides[axis];
      index /= array.shape[axis];
    }
    uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const std::byte*>(view.address) + offset * size, size);
    hash = mix(hash, bits);
  }
  return hash;
}

}  // namespace lockstep
