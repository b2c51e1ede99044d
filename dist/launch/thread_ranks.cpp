#include "dist/launch/thread_ranks.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <random>
#include <thread>

#include "dist/failure.hpp"
#include "dist/transports/thread_transport.hpp"
#include "dist/world.hpp"
#include "runtime/memory/allocator.hpp"

namespace lockstep {
namespace dist {
namespace {

class Disturbed final : public Transport {
 public:
  Disturbed(std::unique_ptr<Transport> inner, uint64_t seed)
      : inner_(std::move(inner)), random_(seed * inner_->size() + inner_->rank()) {
    for (const Arena arena : {Arena::compute, Arena::host}) {
      current_allocator(Device::cpu, arena)->set_poisoning(true);
    }
  }

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }

  std::vector<std::string> all_gather(const std::string& mine) override {
    delay();
    return inner_->all_gather(mine);
  }

  std::unique_ptr<Transfer> start(std::vector<Message> sends,
                                  std::vector<Message> receives) override {
    delay();
    for (const Message& message : receives) {
      const View& view = message.bytes;
      if (view.device != Device::cpu) continue;
      std::memset(view.address, 0xff, view.numel() * element_size(view.dtype));
    }
    return inner_->start(std::move(sends), std::move(receives));
  }

 private:
  void delay() {
    constexpr int kOneIn = 4;
    constexpr int kLongestMicroseconds = 300;
    if (random_() % kOneIn != 0) return;
    std::this_thread::sleep_for(std::chrono::microseconds(random_() % kLongestMicroseconds));
  }

  std::unique_ptr<Transport> inner_;
  std::mt19937_64 random_;
};

void run_threads(const JobOptions& options, std::optional<uint64_t> disturbance,
                 const std::function<void()>& body) {
  check_options(options);
  const int ranks = std::max(options.ranks, 1);
  const int threads_each = std::max(num_threads() / ranks, 1);
  ThreadHub hub(ranks, options.timeout_seconds, disturbance.has_value());

  const auto run_rank = [&](int rank) {
    try {
      set_num_threads(threads_each);
      std::unique_ptr<Transport> transport = hub.connect(rank);
      if (disturbance) transport = std::make_unique<Disturbed>(std::move(transport), *disturbance);
      World::enter(std::move(transport));
      body();
      World::leave(false);
    } catch (...) {
      hub.fail_job(rank, std::current_exception());
      World::leave(true);
    }
  };
  std::vector<std::thread> threads;
  try {
    for (int rank = 0; rank < ranks; ++rank) threads.emplace_back(run_rank, rank);
  } catch (...) {
    hub.fail_job(static_cast<int>(threads.size()), std::current_exception());
  }
  for (std::thread& thread : threads) thread.join();
  if (const std::exception_ptr failure = hub.first_failure()) std::rethrow_exception(failure);
}

}  // namespace

void run_ranks_disturbed(const JobOptions& options, uint64_t seed,
                         const std::function<void()>& body) {
  run_threads(options, seed, body);
}

}  // namespace dist

void run_ranks_as_threads(const JobOptions& options, const std::function<void()>& body) {
  dist::run_threads(options, std::nullopt, body);
}

}  // namespace lockstep
