#include "dist/world.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "dist/gpus.hpp"
#include "dist/wire.hpp"
#include "runtime/context.hpp"
#include "runtime/device/gpu.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"
#include "runtime/profiling/spans.hpp"

namespace lockstep {
namespace dist {
namespace {

class SingleRankTransport final : public Transport {
  int rank() const override { return 0; }
  int size() const override { return 1; }
  std::vector<std::string> all_gather(const std::string& mine) override { return {mine}; }
  std::unique_ptr<Transfer> start(std::vector<Message>, std::vector<Message>) override {
    fail("a job of one rank has nobody to send to");
  }
};

std::shared_ptr<World>& current_world() {
  struct Membership {
    std::shared_ptr<World> world;
  };
  return rank_local<Membership>().world;
}

}  // namespace

const std::shared_ptr<World>& World::current() {
  if (!current_world()) enter(std::make_unique<SingleRankTransport>());
  return current_world();
}

void World::enter(std::unique_ptr<Transport> transport) {
  current_world() = std::make_shared<World>(std::move(transport));
}

void World::leave(bool failed) {
  if (!current_world()) return;
  if (!failed) {
    current_world()->barrier("ending");
    current_world()->transport().finish();
  }
  const std::shared_ptr<World> world = std::move(current_world());
  world->service.reset();
  world->transport_.reset();
}

World::World(std::unique_ptr<Transport> transport)
    : rank_(transport->rank()),
      size_(transport->size()),
      transport_(std::move(transport)),
      arrivals_(size_) {
  ranks_per_host = size_;
}

Transport& World::transport() {
  if (!transport_) fail("the job has ended; use its engines and sharded models inside its body");
  if (broken_off_) {
    fail(
        "rank {} left a loop over micro-batches early, or went on after an error in a transfer "
        "or a step, which the other ranks cannot follow. Let errors end the job and loops run to "
        "their end; to pass over a micro-batch, use set_weight(0) and continue",
        rank_);
  }
  return *transport_;
}

void World::connect_gpus() {
  if (size_ == 1 || std::exchange(gpus_connected_, true)) return;
  std::vector<std::string> cards = all_gather("connecting the GPUs", gpu().identity());
  std::ranges::sort(cards);
  const auto used = static_cast<int>(std::unique(cards.begin(), cards.end()) - cards.begin());
  const char* wish = std::getenv("LOCKSTEP_NCCL");
  if (used == size_ || (wish != nullptr && wish == std::string_view("always"))) {
    // NCCL refuses two ranks on one GPU, unless it takes them to be on different hosts.
    if (used < size_) setenv("NCCL_HOSTID", fmt::format("lockstep-rank-{}", rank_).c_str(), 0);
    transport_ = connect_nccl(transport_, timeout_seconds);
  } else if (rank_ == 0) {
    const int hosts = ranks_per_host > 0 ? size_ / ranks_per_host : 1;
    const bool leaves_some_idle = used < hosts * gpu().visible_count();
    print_message(
        "{}: {} ranks share {} GPU{}, so their messages pass through host memory{}\n",
        leaves_some_idle ? "warning" : "note", size_, used, used == 1 ? "" : "s",
        leaves_some_idle
            ? ", and other GPUs are idle. Give each rank its own with CUDA_VISIBLE_DEVICES"
            : "");
  }
}

void World::exchange() { exchange(nullptr); }

void World::put_log_away() noexcept {
  recording_ = nullptr;
  replaying_ = nullptr;
  next_line_ = 0;
}

std::vector<Post> World::exchange_live(const Post& mine, const Arrival* arrival) {
  Writer message;
  message.put(mine.packed());
  if (arrival != nullptr) message.put(arrival->purpose).put(arrival->payload);
  const std::vector<std::string> messages = [&] {
    const Span span("waiting for other ranks");
    return transport().all_gather(message.bytes());
  }();
  std::vector<Post> posts;
  bool is_live = false;
  for (int peer = 0; peer < size_; ++peer) {
    Reader reader(messages[peer]);
    const auto packed = reader.get<std::string>();
    Reader post(packed);
    posts.push_back({post.get<std::string>(), post.get<std::string>()});
    is_live |= !reader.done() || !posts.back().values.empty();
    if (!reader.done()) arrivals_[peer] = {reader.get<std::string>(), reader.get<std::string>()};
  }
  if (recording_ != nullptr) recording_->add(posts, is_live);
  return posts;
}

std::vector<Post> World::exchange_from_log(const Post& mine, const Arrival* arrival) {
  transport();
  const size_t line = next_line_++;
  std::vector<Post> posts =
      line < replaying_->size() ? replaying_->posts(line) : std::vector<Post>();
  if (posts.empty() || posts[rank_].schedule != mine.schedule ||
      (arrival != nullptr && !replaying_->is_live(line))) {
    break_off();
    fail(
        "static_graph is set, but a micro-batch of rank {} uses other parameters than in the first "
        "steps, or in another order. Turn static_graph off",
        rank_);
  }
  return replaying_->is_live(line) ? exchange_live(mine, arrival) : posts;
}

void World::exchange(const Arrival* arrival) {
  const Post mine = service ? service->post() : Post();
  const std::vector<Post> posts =
      replaying_ != nullptr ? exchange_from_log(mine, arrival) : exchange_live(mine, arrival);
  try {
    if (service) service->serve(posts);
  } catch (...) {
    // The others have started their side of each transfer, which later ones would be matched with.
    if (size_ > 1) break_off();
    throw;
  }
}

std::vector<std::string> World::all_gather(const std::string& purpose, const std::string& mine) {
  if (purpose.empty()) fail("all_gather needs a purpose, such as \"sharing the accuracy\"");
  if (collectives_forbidden) {
    fail("{} needs all ranks at once, so it cannot be done inside a loop over micro-batches",
         purpose);
  }
  const Arrival arrival{purpose, mine};
  exchange(&arrival);
  const auto is_absent = [](const Arrival& other) { return other.purpose.empty(); };
  while (std::ranges::any_of(arrivals_, is_absent)) exchange();

  std::vector<Arrival> arrivals = std::exchange(arrivals_, std::vector<Arrival>(size_));
  std::vector<std::string> payloads;
  for (int peer = 0; peer < size_; ++peer) {
    if (arrivals[peer].purpose != arrivals[0].purpose) {
      fail<JobError>(
          "the ranks disagree: rank 0 is {} while rank {} is {}. Outside the loop over "
          "micro-batches, make the same calls on every rank",
          arrivals[0].purpose, peer, arrivals[peer].purpose);
    }
    payloads.push_back(std::move(arrivals[peer].payload));
  }
  if (service) service->drain();
  return payloads;
}

}  // namespace dist

int rank() { return dist::World::current()->rank(); }
int ranks_per_host() { return dist::World::current()->ranks_per_host; }
int world_size() { return dist::World::current()->size(); }

std::vector<std::string> all_gather(const std::string& purpose, const std::string& mine) {
  return dist::World::current()->all_gather(purpose, mine);
}

}  // namespace lockstep
