// What a Profiler records. Without one, each of these costs a test of one flag.
#pragma once

#include <cstdint>

#include "lockstep/runtime/profiler.hpp"
#include "runtime/context.hpp"

namespace lockstep {

enum class Phase : uint8_t { forward, recompute, backward, engine };

/// Null unless the rank has a Profiler.
struct ActiveRecording {
  Profiler::Recording* recording = nullptr;
};

inline bool is_profiling() { return rank_local<ActiveRecording>().recording != nullptr; }

/// Spans nest, and time counts for the innermost. `name` must last for ever.
void begin_span(const char* name, Phase phase);
void end_span() noexcept;
/// The calling rank's floating-point operations since its start, profiled or not.
double operations_so_far();

/// Both count for the innermost span.
void count_operations(double operations);
void count_bytes(int64_t bytes);

class Span {
 public:
  explicit Span(const char* name, Phase phase = Phase::engine) {
    if (is_recorded_) begin_span(name, phase);
  }
  ~Span() {
    if (is_recorded_) end_span();
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

 private:
  bool is_recorded_ = is_profiling();
};

}  // namespace lockstep
