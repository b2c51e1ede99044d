#pragma once

#include <memory>

#include "runtime/device/backend.hpp"
#include "runtime/memory/block.hpp"

namespace lockstep {

class Allocator;

/// Supplies the bytes of a storage that owns none: a parameter that is sharded, offloaded or not
/// yet initialised. Autograd knows no more of placement than this.
class Provider {
 public:
  virtual ~Provider() = default;
  /// Brings the bytes to the device. They stay there while the result lives.
  virtual std::shared_ptr<void> acquire() = 0;
  /// The bytes that are acquired now have been changed in place.
  virtual void written() {}
};

/// Bytes that any number of arrays view.
class Storage {
 public:
  /// Allocates, under the rank's current label.
  Storage(int64_t bytes, Device device, Arena arena);
  Storage(std::shared_ptr<Provider> provider, Device device);
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  /// Where kernels on these bytes run: the CPU for a GPU's host arena.
  Device device() const { return device_; }
  Provider* provider() const { return provider_.get(); }
  /// Null where a provider supplies the bytes.
  std::byte* address() const { return block_.address; }
  int64_t bytes() const { return block_.bytes; }
  void relabel(const Label& label);

  /// Counts changes in place, so that a graph can tell when what it saved is gone.
  uint64_t version = 0;
  /// Storages of one rank are numbered in the order of their making.
  const uint64_t serial;
  /// A parameter's name, for messages.
  const char* name = "";

 private:
  Device device_;
  Block block_;
  std::shared_ptr<Allocator> allocator_;
  std::shared_ptr<Provider> provider_;
};

}  // namespace lockstep
