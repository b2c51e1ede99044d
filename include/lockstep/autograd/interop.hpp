// Sharing memory and the GPU's queue with other code. To read a tensor in place, make a View of it.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

struct BlobOptions {
  /// In elements, and not negative. Row-major by default.
  std::optional<Shape> strides;
  DType dtype = DType::float32;
  /// Where the memory is.
  Device device = Device::cpu;
  /// Kept for as long as a tensor or a graph uses the memory. Without it, that is your care.
  std::shared_ptr<void> owner;
};

/// A tensor over your memory, without a copy. The memory is not counted in memory_stats(), and a
/// graph that saved the tensor notices only those changes that are made through the tensor.
Tensor from_blob(void* data, const Shape& shape, const BlobOptions& options = {});

/// Lets `write` change the values through a view. A graph that saved the old ones then refuses to
/// run. The change has no gradient, so a tensor that requires one needs NoGrad.
void write_in_place(const Tensor& tensor, const std::function<void(const View&)>& write);

/// The cudaStream_t of the calling rank's ops. A kernel queued on it sees the results of all ops so
/// far, and its operands stay valid until it has run, even if their views are gone by then.
void* cuda_stream();

}  // namespace lockstep
