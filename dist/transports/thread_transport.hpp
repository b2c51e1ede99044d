#pragma once

#include <exception>
#include <memory>

#include "dist/transport.hpp"

namespace lockstep::dist {

/// Where ranks that are threads of one process meet.
class ThreadHub {
 public:
  /// With `land_late`, bytes reach a receive only in its own wait.
  ThreadHub(int ranks, double timeout_seconds, bool land_late);
  ~ThreadHub();

  std::unique_ptr<Transport> connect(int rank);
  /// Unless the job has failed already, keeps `error` and wakes the other ranks with JobError.
  void fail_job(int rank, const std::exception_ptr& error);
  std::exception_ptr first_failure() const;

  struct State;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace lockstep::dist
