#pragma once

#include <memory>
#include <string>
#include <vector>

#include "lockstep/runtime/view.hpp"

namespace lockstep::dist {

/// A contiguous, non-empty run of bytes to or from another rank.
struct Message {
  int peer;
  View bytes;
};

/// Messages under way. It holds their views. Dropping it unfinished, as happens when the job has
/// failed, never blocks on a peer, and leaves no peer reading or writing freed memory.
class Transfer {
 public:
  virtual ~Transfer() = default;
  /// Afterwards, work on the compute stream sees what was received and may overwrite what was
  /// sent. It needs the peers to have started theirs, and nothing else of them but that they make
  /// some call on the transport.
  virtual void wait() = 0;
};

/// Moves bytes between ranks, and never adds. Where a peer has failed, or stays silent past the
/// timeout, calls throw JobError with the first cause.
class Transport {
 public:
  virtual ~Transport() = default;
  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Every rank's `mine`, which may differ in size. It runs on the host, many times a step, mostly
  /// with under 200 bytes.
  virtual std::vector<std::string> all_gather(const std::string& mine) = 0;

  /// Starts messages after the work queued on the compute stream so far. Between two ranks, sends
  /// match receives in the order of starting. Several transfers may be under way, and be waited
  /// for in any order. A rank with no messages need not call it.
  virtual std::unique_ptr<Transfer> start(std::vector<Message> sends,
                                          std::vector<Message> receives) = 0;

  /// The same for a flat array of size() equal parts, of which each rank has filled in its own. All
  /// ranks start it, at the same place among their transfers. By default each sends to each.
  virtual std::unique_ptr<Transfer> start_all_gather(const View& parts);

  /// The last call of a job that went well, made by all ranks at once.
  virtual void finish() {}
};

}  // namespace lockstep::dist
