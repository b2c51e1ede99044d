#pragma once

#include <nccl.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "dist/transport.hpp"
#include "runtime/device/backend.hpp"

namespace lockstep::dist {

/// An NCCL communicator that cannot hang. When a peer is lost, its kernels spin for ever, and the
/// rank may by then be waiting in any CUDA call. So a thread watches them and aborts them.
class Communicator {
 public:
  Communicator(Transport& host, double timeout_seconds);
  ~Communicator();

  /// Queues the messages on `stream`, and returns their end.
  Event exchange(const std::vector<Message>& sends, const std::vector<Message>& receives,
                 Stream& stream);
  /// The same for Transport::start_all_gather().
  Event all_gather(const View& parts, Stream& stream);
  /// Throws JobError after an abort, since what was received is then not to be used.
  void require_alive();

 private:
  void complete(ncclResult_t result, const char* doing);
  ncclResult_t state() const;
  std::string explain(ncclResult_t result) const;
  void abort(const std::string& cause);
  void watch(int device);

  int rank_;
  int size_;
  double timeout_seconds_;
  std::mutex mutex_;  // NCCL may be aborted only while no other thread is inside it
  std::condition_variable closing_;
  ncclComm_t communicator_ = nullptr;
  std::deque<Event> under_way_;
  std::string failure_;
  std::thread watcher_;
};

}  // namespace lockstep::dist
