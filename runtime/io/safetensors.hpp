// The safetensors format: the length of a JSON header, the header, and then the tensors' bytes.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "lockstep/runtime/dtype.hpp"
#include "lockstep/runtime/shape.hpp"
#include "runtime/io/file.hpp"

namespace lockstep::safetensors {

/// The format's name for a type, such as "BF16", and back.
const char* type_name(DType dtype);
std::optional<DType> type_named(std::string_view name);

struct Entry {
  std::string name;
  std::string type;  // the format has some that are no DType, such as "F64"
  Shape shape;
  int64_t offset = 0;  // in the file
  int64_t bytes = 0;
};

/// Reads any range of any tensor, and holds only the header. Threads may share it.
class Reader {
 public:
  /// Throws InputError, with the file and the fault, unless the header is sound and its tensors
  /// fill the rest of the file without gap or overlap.
  explicit Reader(const std::string& path);

  const File& file() const { return file_; }
  /// The bytes before the first tensor.
  int64_t header_bytes() const { return header_bytes_; }
  const std::map<std::string, std::string>& metadata() const { return metadata_; }
  /// In the file's order.
  const std::vector<Entry>& entries() const { return entries_; }
  const Entry* find(const std::string& name) const;
  /// Throws InputError if there is none.
  const Entry& at(const std::string& name) const;

  /// The row-major elements [first, first + count), as they are stored.
  void read(const Entry& entry, int64_t first, int64_t count, void* into) const;
  /// The same as fp32. Throws InputError unless they are F32, BF16 or F16.
  void read_floats(const Entry& entry, int64_t first, int64_t count, float* into) const;

 private:
  File file_;
  FileVersion version_ = file_.version();
  int64_t header_bytes_ = 0;
  std::map<std::string, std::string> metadata_;
  std::vector<Entry> entries_;
  std::map<std::string, size_t> index_;
};

/// Turns `count` values of a floating type, at the start of `values`, into fp32 in place.
void widen(DType dtype, float* values, int64_t count);

struct Declaration {
  std::string name;
  DType dtype = DType::float32;
  Shape shape;
};

/// Writes a file front to back, and holds no tensor. Declare wider types first, so that readers
/// which map the file find each tensor aligned.
class Writer {
 public:
  Writer(const std::string& path, const std::vector<Declaration>& tensors,
         const std::map<std::string, std::string>& metadata = {});

  /// All that precedes the first tensor.
  const std::string& header() const { return header_; }
  /// The tensors' next bytes, in the order declared.
  void append(const void* from, int64_t bytes);
  /// Leaves the rest of them to whoever gets the file.
  void leave_rest() { missing_ = 0; }
  /// Throws if bytes are missing. Sync the result to make it durable.
  File finish();

 private:
  int64_t missing_ = 0;
  std::string header_;
  File file_;
};

}  // namespace lockstep::safetensors
