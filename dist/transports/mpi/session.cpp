#include "dist/transports/mpi/session.hpp"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <thread>

#include "dist/waiting_time.hpp"
#include "dist/wire.hpp"
#include "runtime/fail.hpp"

namespace lockstep::dist {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr int kAnyCount = -1;
constexpr int kAnyPeer = -1;
// In a notice, in place of a status.
constexpr int kRollCall = -1;
constexpr int kAnswer = -2;
// Ranks that fail within this time of each other hear of each other.
constexpr double kElectionSeconds = 0.25;

// MPI moves large messages only while it is polled, so a rank with a core of its own polls long.
void pause(double waited_seconds, bool crowded) {
  if (!crowded && waited_seconds < 50e-6) return;
  if (waited_seconds < (crowded ? 200e-6 : 1.0)) return std::this_thread::yield();
  std::this_thread::sleep_for(Seconds(waited_seconds < 1 ? 50e-6 : 500e-6));
}

}  // namespace

MpiSession::MpiSession(Mpi& mpi, double timeout_seconds)
    : mpi_(mpi),
      timeout_seconds_(timeout_seconds),
      roll_call_(Writer().put(rank()).put(kRollCall).put(std::string()).bytes()),
      answer_(Writer().put(rank()).put(kAnswer).put(std::string()).bytes()),
      inbox_(2 * kLongestMessage, '\0') {
  listen();
}

void MpiSession::send(Batch& batch, int peer, Tag tag, const void* from, int64_t bytes) {
  for (int64_t offset = 0; offset < bytes; offset += kLargestPiece) {
    const int count = static_cast<int>(std::min(kLargestPiece, bytes - offset));
    const char* piece = static_cast<const char*>(from) + offset;
    batch.pieces.push_back({mpi_.send(peer, static_cast<int>(tag), piece, count), peer, kAnyCount});
  }
}

void MpiSession::receive(Batch& batch, int peer, Tag tag, void* to, int64_t bytes) {
  for (int64_t offset = 0; offset < bytes; offset += kLargestPiece) {
    const int count = static_cast<int>(std::min(kLargestPiece, bytes - offset));
    receive_at_most(batch, peer, tag, static_cast<char*>(to) + offset, count);
    batch.pieces.back().expected_bytes = count;
  }
}

void MpiSession::receive_at_most(Batch& batch, int peer, Tag tag, void* to, int bytes) {
  batch.pieces.push_back({mpi_.receive(peer, static_cast<int>(tag), to, bytes), peer, kAnyCount});
}

void MpiSession::all_gather(Batch& batch, void* parts, int64_t bytes_each) {
  batch.pieces.push_back(
      {mpi_.all_gather(parts, static_cast<int>(bytes_each)), kAnyPeer, kAnyCount});
}

bool MpiSession::advance(Batch& batch) {
  for (; batch.finished < batch.pieces.size(); ++batch.finished) {
    const Batch::Piece& piece = batch.pieces[batch.finished];
    const std::optional<int> bytes = mpi_.test(piece.request);
    if (!bytes) return false;
    if (piece.expected_bytes != kAnyCount && *bytes != piece.expected_bytes) {
      fail<JobError>("rank {} sends {} bytes where rank {} expects {}", piece.peer, *bytes, rank(),
                     piece.expected_bytes);
    }
  }
  return true;
}

void MpiSession::wait(Batch& batch) {
  if (broken_.empty()) {
    try {
      wait_for_peers(batch);
      std::erase_if(abandoned_, [&](Batch& dropped) { return advance(dropped); });
    } catch (const JobError& error) {
      // A peer's death can break a message before it is reported, and is the better cause.
      broken_ = error.what();
      std::this_thread::sleep_for(Seconds(1));
    }
  }
  if (!broken_.empty()) throw JobError(broken_);
}

void MpiSession::wait_for_peers(Batch& batch) {
  for (WaitingTime time; !advance(batch);) {
    const double waited = time.seconds();
    read_notices();
    if (heard_) {
      broken_ = heard_->failure.message;
      return;
    }
    if (waited > timeout_seconds_) {
      const std::vector<int> silent = call_the_roll();
      broken_ =
          stall_message(rank(), silent.empty() ? silent_peers(batch) : silent, timeout_seconds_);
      return;
    }
    pause(waited, crowded_);
  }
}

std::vector<int> MpiSession::silent_peers(const Batch& batch) {
  std::vector<int> peers{batch.pieces[batch.finished].peer};
  for (size_t i = batch.finished + 1; i < batch.pieces.size(); ++i) {
    if (!mpi_.test(batch.pieces[i].request)) peers.push_back(batch.pieces[i].peer);
  }
  std::erase(peers, kAnyPeer);
  return peers;
}

void MpiSession::notify(int peer, const std::string& notice) {
  Batch never_awaited;
  send(never_awaited, peer, Tag::failure, notice.data(), std::ssize(notice));
}

std::vector<int> MpiSession::call_the_roll() {
  std::vector<int> silent;
  for (int peer = 0; peer < size(); ++peer) {
    if (peer != rank()) silent.push_back(peer);
  }
  if (silent.size() == 1) return silent;
  for (const int peer : silent) notify(peer, roll_call_);
  read_notices_for(2 * kElectionSeconds);
  std::erase_if(silent, [&](int peer) { return answered_.contains(peer); });
  return silent;
}

void MpiSession::abandon(Batch batch) {
  if (batch.finished < batch.pieces.size()) abandoned_.push_back(std::move(batch));
}

void MpiSession::finalize() {
  if (!broken_.empty()) throw JobError(broken_);
  mpi_.cancel(listening_);
  for (const Batch& batch : abandoned_) {
    for (size_t i = batch.finished; i < batch.pieces.size(); ++i) {
      if (batch.pieces[i].peer != kAnyPeer) mpi_.cancel(batch.pieces[i].request);
    }
  }
  mpi_.finalize();
}

void MpiSession::listen() {
  listening_ = mpi_.receive(kAnyPeer, static_cast<int>(Tag::failure), inbox_.data(),
                            static_cast<int>(inbox_.size()));
}

void MpiSession::read_notices() {
  while (mpi_.test(listening_)) {
    Reader reader(inbox_);
    Notice notice{reader.get<int>(), {reader.get<int>(), reader.get<std::string>()}};
    answered_.insert(notice.rank);
    if (notice.failure.status == kRollCall) notify(notice.rank, answer_);
    if (notice.failure.status >= 0 && (!heard_ || notice.rank < heard_->rank))
      heard_ = std::move(notice);
    listen();
  }
}

void MpiSession::read_notices_for(double seconds) {
  for (const auto start = Clock::now(); Seconds(Clock::now() - start).count() < seconds;) {
    read_notices();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void MpiSession::abort(const Failure& failure) {
  std::fflush(nullptr);
  Writer notice;
  notice.put(rank()).put(failure.status).put(failure.message.substr(0, kLongestMessage));
  try {
    read_notices_for(kElectionSeconds / 10);
    if (!heard_) {
      for (int peer = 0; peer < size(); ++peer) {
        if (peer != rank()) notify(peer, notice.bytes());
      }
      read_notices_for(kElectionSeconds);
      if (heard_ && heard_->rank > rank()) heard_.reset();
    }
    // The rank that prints ends the job. The others do so only if it cannot.
    if (heard_) read_notices_for(20 * kElectionSeconds);
  } catch (const JobError&) {
    // MPI itself is broken, so the cause may be printed more than once.
  }
  if (!heard_) print(failure);
  mpi_.abort(heard_ ? heard_->failure.status : failure.status);
}

}  // namespace lockstep::dist
