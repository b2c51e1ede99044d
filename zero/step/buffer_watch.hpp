#pragma once

#include "zero/step/accumulation.hpp"

namespace lockstep::zero {

/// Notices buffers that a loop's micro-batches change in place. Each rank would end with its own.
class BufferWatch {
 public:
  BufferWatch() = default;
  explicit BufferWatch(const std::vector<Accumulation*>& engines);

  /// The name of one that has changed since; empty for none.
  std::string changed() const;
  /// Whether functional_call() has put another tensor in this one's place.
  bool is_substituted(const Tensor& buffer) const;

 private:
  struct Watched {
    NamedTensor buffer;
    uint64_t storage;  // its serial
    uint64_t version;
  };

  std::vector<Watched> watched_;
};

/// Throws on several ranks. One rank alone has the right values, and is warned once.
void report_changed_buffer(const std::string& name, int ranks);

}  // namespace lockstep::zero
