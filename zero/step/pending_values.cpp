#include "zero/step/pending_values.hpp"

#include <utility>

#include "kernels/copy/copy.hpp"
#include "zero/storage/state_buffer.hpp"

namespace lockstep::zero {

PendingValues::Handle PendingValues::add(int64_t row, const Tensor& values) {
  if (std::exchange(row_, row) != row) added_to_row_ = 0;
  const int64_t count = values.numel();
  const Kind kind{added_to_row_++, count};
  Array& table = tables_[kind].on_device;
  if (!table) {
    table = allocate(rows_ * count, DType::float32, device_, {.op = "losses and statistics"});
  }
  const Array destination{table.storage, values.shape(), contiguous_strides(values.shape()),
                          row * count, DType::float32};
  kernels::launch(device_,
                  kernels::Copy{acquire(values.detach().to(device_)), acquire(destination)});
  return {kind, row};
}

std::vector<float> PendingValues::read(const Handle& handle) {
  const int64_t count = handle.kind.second;
  if (count == 0) return {};
  Table& table = tables_.at(handle.kind);
  if (table.on_device) {
    table.on_host.resize(table.on_device.numel());
    table.on_device.download_if_any(table.on_host.data());
    table.on_device = {};
  }
  const auto first = table.on_host.begin() + handle.row * count;
  return {first, first + count};
}

}  // namespace lockstep::zero
