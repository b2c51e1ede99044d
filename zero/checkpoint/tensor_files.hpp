// The safetensors files of a checkpoint. Each holds one rank's pieces of the logical tensors, and a
// checksum for every block of them, so that a reader checks just what it reads.
#pragma once

#include <functional>

#include "runtime/io/file.hpp"
#include "runtime/memory/array.hpp"
#include "zero/checkpoint/manifest.hpp"
#include "zero/checkpoint/snapshot.hpp"
#include "zero/sharding/partition.hpp"

namespace lockstep::zero {

/// How many elements move at once between a tensor and its file.
constexpr int64_t kTransferElements = int64_t{1} << 18;

/// A logical tensor to be saved.
struct Source {
  std::string name;
  DType dtype;
  Shape shape;
  Partition partition;  // who writes what
  /// A range of this rank's part, on any device.
  std::function<Array(Range)> read;
};

std::string tensor_file_name(int rank);

struct WrittenFile {
  File file;  // not synced yet
  uint64_t checksum;
  std::unique_ptr<Snapshot> rest;  // if any, still to be appended
};

WrittenFile write_tensor_file(const std::string& path, std::vector<Source> sources, int rank,
                              bool may_leave_rest);

/// What the manifest says of a tensor that so many ranks have written.
SavedTensor describe(const Source& source, int ranks);

/// Reads ranges of logical tensors, however they were cut. Damage throws InputError with the file.
class TensorReader {
 public:
  TensorReader(std::string folder, Manifest manifest);
  ~TensorReader();

  const std::string& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }

  /// As they are stored, to host memory.
  void read(const std::string& name, Range range, void* into);
  void read_floats(const std::string& name, Range range, float* into);
  /// Fills a contiguous array on any device, which is fp32 or of the stored type.
  void read(const std::string& name, int64_t begin, const Array& into);
  /// Checks that the files do hold a tensor of the size that the manifest gives.
  void require_pieces(const std::string& name);

 private:
  class OpenFile;
  OpenFile& file(int64_t index);

  std::string folder_;
  Manifest manifest_;
  std::map<int64_t, std::unique_ptr<OpenFile>> files_;
};

}  // namespace lockstep::zero
