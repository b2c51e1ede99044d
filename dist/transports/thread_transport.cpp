#include "dist/transports/thread_transport.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "dist/failure.hpp"
#include "runtime/device/backend.hpp"
#include "runtime/fail.hpp"

namespace lockstep::dist {
namespace {

using Lock = std::unique_lock<std::mutex>;

// One end of a message. Its View stays with its own rank, since dropping one can release a
// parameter.
struct End {
  void* address = nullptr;  // null before the start, and after a drop
  int64_t bytes = 0;
  Device device = Device::cpu;
  Event ready;
};

// A send and its receive. Whichever rank waits first copies.
struct Link {
  End from;
  End to;
  bool copying = false;
  bool sent = false;
  bool received = false;
  Event copied;
  std::vector<std::byte> in_flight;  // where bytes wait to land late
};

// Links from one rank to another that only one of them has started.
struct Channel {
  std::deque<std::shared_ptr<Link>> sends;
  std::deque<std::shared_ptr<Link>> receives;
};

Event copy(const End& to, const End& from) {
  Stream& stream = current_stream(from.device == Device::cpu ? to.device : from.device);
  if (from.ready) stream.wait(from.ready);
  if (to.ready) stream.wait(to.ready);
  stream.copy(to.address, from.address, from.bytes);
  if (from.device == to.device) return stream.record();
  stream.synchronize();
  return nullptr;
}

}  // namespace

struct ThreadHub::State {
  int ranks;
  double timeout_seconds;
  bool land_late;

  std::mutex mutex;
  std::condition_variable changed;
  std::exception_ptr failure;
  std::string cause;
  std::vector<int64_t> gathers_begun;
  std::vector<std::string> posts[2];  // a rank is at most one gather ahead of another
  std::map<std::pair<int, int>, Channel> channels;

  void fail_job(const std::exception_ptr& error, std::string message) {
    if (failure) return;
    failure = error;
    cause = std::move(message);
    changed.notify_all();
  }

  // Waits until `awaited()` lists no rank.
  template <class Awaited>
  void wait(Lock& lock, int waiter, const Awaited& awaited) {
    constexpr double kForever = 1e9;
    const std::chrono::duration<double> timeout(std::min(timeout_seconds, kForever));
    if (!changed.wait_for(lock, timeout, [&] { return failure || awaited().empty(); })) {
      const std::string message = stall_message(waiter, awaited(), timeout_seconds);
      fail_job(std::make_exception_ptr(JobError(message)), message);
    }
    // What was complete before the failure still returns, so that ranks that disagree all say so.
    if (!awaited().empty()) throw JobError(cause);
  }
};

namespace {

class ThreadTransfer final : public Transfer {
 public:
  ThreadTransfer(std::shared_ptr<ThreadHub::State> hub, int rank)
      : hub_(std::move(hub)), rank_(rank) {}

  ~ThreadTransfer() override {
    Lock lock(hub_->mutex);
    for (Part& part : parts_) {
      hub_->changed.wait(lock, [&] { return !part.link->copying; });
      (part.sending ? part.link->from : part.link->to).address = nullptr;
      order_after_copy(part);
    }
  }

  void add(Message message, bool sending) {
    const View& view = message.bytes;
    const End end{view.address, view.numel() * element_size(view.dtype), view.device,
                  current_stream(view.device).record()};
    const Lock lock(hub_->mutex);
    Channel& channel =
        hub_->channels[sending ? std::pair(rank_, message.peer) : std::pair(message.peer, rank_)];
    auto& theirs = sending ? channel.receives : channel.sends;
    std::shared_ptr<Link> link;
    if (theirs.empty()) {
      link = (sending ? channel.sends : channel.receives).emplace_back(std::make_shared<Link>());
    } else {
      link = std::move(theirs.front());
      theirs.pop_front();
    }
    (sending ? link->from : link->to) = end;
    parts_.push_back({std::move(message), sending, std::move(link)});
    hub_->changed.notify_all();
  }

  void wait() override {
    Lock lock(hub_->mutex);
    for (Part& part : parts_) {
      hub_->wait(lock, rank_, [&] {
        return can_finish(part) ? std::vector<int>() : std::vector{part.message.peer};
      });
      hub_->changed.wait(lock, [&] { return !part.link->copying; });
      if (!(part.sending ? part.link->sent : part.link->received)) move_bytes(lock, part);
      order_after_copy(part);
    }
  }

 private:
  struct Part {
    Message message;
    bool sending;
    std::shared_ptr<Link> link;
  };

  static bool can_finish(const Part& part) {
    const Link& link = *part.link;
    return link.sent || (!link.copying && link.from.address && link.to.address);
  }

  static void order_after_copy(const Part& part) {
    if (!part.link->copied) return;
    current_stream(part.message.bytes.device).wait(part.link->copied);
  }

  void move_bytes(Lock& lock, const Part& part) {
    Link& link = *part.link;
    if (link.from.bytes != link.to.bytes) {
      fail<JobError>("rank {} sends {} bytes where rank {} expects {}",
                     part.sending ? rank_ : part.message.peer, link.from.bytes,
                     part.sending ? part.message.peer : rank_, link.to.bytes);
    }
    const bool hold_back = part.sending && hub_->land_late;
    if (hold_back) link.in_flight.resize(link.from.bytes);
    const End in_flight{link.in_flight.data(), link.from.bytes};
    const End from = link.sent ? in_flight : link.from;
    const End to = hold_back ? in_flight : link.to;

    Event copied;
    std::exception_ptr error;
    link.copying = true;
    lock.unlock();
    try {
      copied = copy(to, from);
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    link.copying = false;
    hub_->changed.notify_all();
    if (error) std::rethrow_exception(error);
    link.copied = std::move(copied);
    link.sent = true;
    link.received = !hold_back;
  }

  std::shared_ptr<ThreadHub::State> hub_;
  int rank_;
  std::vector<Part> parts_;
};

class ThreadTransport final : public Transport {
 public:
  ThreadTransport(std::shared_ptr<ThreadHub::State> hub, int rank)
      : hub_(std::move(hub)), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return hub_->ranks; }

  std::vector<std::string> all_gather(const std::string& mine) override {
    Lock lock(hub_->mutex);
    if (hub_->failure) throw JobError(hub_->cause);
    const int64_t number = ++hub_->gathers_begun[rank_];
    std::vector<std::string>& posts = hub_->posts[number % 2];
    posts[rank_] = mine;
    const auto absent = [&] {
      std::vector<int> ranks;
      for (int peer = 0; peer < size(); ++peer) {
        if (hub_->gathers_begun[peer] < number) ranks.push_back(peer);
      }
      return ranks;
    };
    if (absent().empty()) hub_->changed.notify_all();
    hub_->wait(lock, rank_, absent);
    return posts;
  }

  std::unique_ptr<Transfer> start(std::vector<Message> sends,
                                  std::vector<Message> receives) override {
    auto transfer = std::make_unique<ThreadTransfer>(hub_, rank_);
    for (Message& message : receives) transfer->add(std::move(message), false);
    for (Message& message : sends) transfer->add(std::move(message), true);
    return transfer;
  }

 private:
  std::shared_ptr<ThreadHub::State> hub_;
  int rank_;
};

}  // namespace

ThreadHub::ThreadHub(int ranks, double timeout_seconds, bool land_late)
    : state_(new State{ranks, timeout_seconds, land_late}) {
  state_->gathers_begun.resize(ranks);
  for (auto& posts : state_->posts) posts.resize(ranks);
}

ThreadHub::~ThreadHub() = default;

std::unique_ptr<Transport> ThreadHub::connect(int rank) {
  return std::make_unique<ThreadTransport>(state_, rank);
}

void ThreadHub::fail_job(int rank, const std::exception_ptr& error) {
  const Lock lock(state_->mutex);
  state_->fail_job(error, fmt::format("rank {} failed: {}", rank, describe(error).message));
}

std::exception_ptr ThreadHub::first_failure() const {
  const Lock lock(state_->mutex);
  return state_->failure;
}

}  // namespace lockstep::dist
