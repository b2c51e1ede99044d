#pragma once

#include <map>

#include "autograd/tape/arrays.hpp"

namespace lockstep::zero {

/// Small results of a loop's micro-batches, such as losses. They stay on the device until the loop
/// ends, so that nothing waits for it before. Each kind has one array with a row for every
/// micro-batch, so memory does not grow as the loop goes on.
class PendingValues {
 public:
  /// Which of a micro-batch's values it is, and its size.
  using Kind = std::pair<int64_t, int64_t>;
  struct Handle {
    Kind kind{0, 0};
    int64_t row = 0;
  };

  PendingValues(Device device, int64_t rows) : device_(device), rows_(rows) {}

  /// Copies the values, which need not outlive the call.
  Handle add(int64_t row, const Tensor& values);
  /// Zeros on the meta device; none for a default handle.
  std::vector<float> read(const Handle& handle);

 private:
  struct Table {
    Array on_device;
    std::vector<float> on_host;
  };

  Device device_;
  int64_t rows_;
  int64_t row_ = -1;
  int64_t added_to_row_ = 0;
  std::map<Kind, Table> tables_;
};

}  // namespace lockstep::zero
