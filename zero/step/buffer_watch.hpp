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

 private:
  std::vector<std::pair<NamedTensor, uint64_t>> versions_;
};

/// Throws on several ranks. One rank alone has the right values, and is warned once.
void report_changed_buffer(const std::string& name, int ranks);

}  // namespace lockstep::zero
