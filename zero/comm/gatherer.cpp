#include "zero/comm/gatherer.hpp"

#include <utility>

#include "runtime/device/backend.hpp"
#include "runtime/fail.hpp"
#include "runtime/profiling/spans.hpp"
#include "zero/comm/message_batch.hpp"

namespace lockstep::zero {
namespace {

bool is_viewed(const Unit& unit) {
  return std::ranges::any_of(unit.weights, [](const Weights& weights) {
    return weights.gathered.storage.use_count() > 1;
  });
}

// Parameters on their way from the host to a GPU.
class Upload final : public dist::Transfer {
 public:
  explicit Upload(Event done) : done_(std::move(done)) {}
  ~Upload() override {
    try {
      wait();
    } catch (const Error&) {
      // A GPU that has failed copies no more.
    }
  }
  void wait() override {
    if (done_) current_stream(Device::cuda).wait(std::exchange(done_, nullptr));
  }

 private:
  Event done_;
};

}  // namespace

Gatherer::~Gatherer() {
  for (const auto& [id, known] : units_) {
    if (const auto unit = known.unit.lock()) unit->source = nullptr;
  }
}

void Gatherer::add(const std::shared_ptr<Unit>& unit) {
  unit->id = units_made_++;
  unit->source = this;
  units_[unit->id] = {unit, unit->on_demand && world_.size() > 1 ? unit : nullptr};
}

void Gatherer::wait_for_readers(const Weights& weights) {
  world_.barrier(fmt::format("changing the parameter '{}'", weights.name));
}

std::shared_ptr<Unit> Gatherer::find(int32_t id) const {
  const auto known = units_.find(id);
  return known == units_.end() ? nullptr : known->second.unit.lock();
}

bool Gatherer::is_gathered(const Unit& unit) const {
  return std::ranges::any_of(gathered_, [&](const auto& other) { return other.get() == &unit; });
}

void Gatherer::switch_to(const std::shared_ptr<Unit>& unit) {
  if (current_ != nullptr) current_->expected_next[backward_] = unit->id;
  current_ = nullptr;
  std::shared_ptr<Unit> next = find(unit->expected_next[backward_]);
  if (next && (!next->on_demand || units_.at(next->id).retired_here)) next = nullptr;
  finish(unit.get());
  release_except(unit.get(), next.get());

  if (world_.size() == 1) {
    if (!is_gathered(*unit)) start(unit, {0});
    if (next) {
      for (const Weights& weights : next->weights) weights.working.read_ahead(weights.held);
      if (next->weights[0].working.reads_can_overlap() && !is_gathered(*next)) start(next, {0});
    }
  } else {
    if (!is_gathered(*unit)) wanted_.push_back(unit->id);
    if (next && !is_gathered(*next)) wanted_.push_back(next->id);
    if (!wanted_.empty()) world_.exchange();
  }
  finish(unit.get());
  current_ = unit.get();
}

void Gatherer::set_going_backward(bool backward) {
  if (current_ != nullptr && !backward) current_->expected_next[backward_] = -1;
  current_ = nullptr;
  backward_ = backward;
}

void Gatherer::release_all() {
  current_ = nullptr;
  release_except(nullptr, nullptr);
}

void Gatherer::release_except(const Unit* kept, const Unit* also_kept) {
  const auto stays = [&](const std::shared_ptr<Unit>& unit) {
    if (unit.get() == kept || unit.get() == also_kept) return true;
    finish(unit.get());
    if (is_viewed(*unit)) return true;
    for (Weights& weights : unit->weights) weights.gathered = {};
    return false;
  };
  std::vector<std::shared_ptr<Unit>> staying;
  for (const auto& unit : gathered_) {
    if (stays(unit)) staying.push_back(unit);
  }
  gathered_ = std::move(staying);
}

void Gatherer::post(dist::Writer& post) {
  post.put(std::exchange(wanted_, {})).put(std::exchange(retired_, {}));
}

void Gatherer::serve(std::vector<dist::Reader>& posts) {
  std::map<int32_t, std::vector<int>> askers;
  std::vector<int32_t> retired;
  for (int peer = 0; peer < world_.size(); ++peer) {
    for (int32_t id : posts[peer].get<std::vector<int32_t>>()) askers[id].push_back(peer);
    for (int32_t id : posts[peer].get<std::vector<int32_t>>()) retired.push_back(id);
  }
  if (!askers.empty()) finish(nullptr);
  for (const auto& [id, ranks] : askers) start(units_.at(id).served, ranks);
  for (int32_t id : retired) {
    if (++units_.at(id).retired_ranks == world_.size()) units_.erase(id);
  }
}

void Gatherer::start(const std::shared_ptr<Unit>& unit, const std::vector<int>& askers) {
  const Span span("gathering parameters");
  const int me = world_.rank();
  const bool is_for_me = std::ranges::binary_search(askers, me);
  MessageBatch batch(world_);
  // All memory first: if it runs out, no upload may be under way into what is then freed.
  std::vector<Array> wholes;
  for (size_t i = 0; is_for_me && i < unit->weights.size(); ++i) {
    const Weights& weights = unit->weights[i];
    wholes.push_back(allocate(weights.partition.all().count, weights.working.dtype(),
                              weights.device, {Category::gathered, "a parameter", weights.name}));
  }
  for (size_t i = 0; i < unit->weights.size(); ++i) {
    const Weights& weights = unit->weights[i];
    Array shard;
    if (is_for_me) {
      const Array& whole = wholes[i];
      shard = whole.flat(weights.held.begin, weights.held.count);
      if (world_.size() > 1) {
        weights.working.read(0, shard);
      } else if (Event done = weights.working.start_read(0, shard)) {
        under_way_.push_back({unit->id, std::make_unique<Upload>(std::move(done))});
      }
      batch.receive_shards(whole, weights.partition);
    } else {
      shard = weights.working.borrow({0, weights.held.count});
    }
    batch.send_to(askers, shard);
  }
  if (is_for_me) {
    for (size_t i = 0; i < wholes.size(); ++i) unit->weights[i].gathered = std::move(wholes[i]);
    gathered_.push_back(unit);
  }
  if (auto transfer = batch.start()) under_way_.push_back({unit->id, std::move(transfer)});
}

void Gatherer::finish(const Unit* only) {
  const auto is_due = [&](const UnderWay& gather) {
    return only == nullptr || gather.unit == only->id;
  };
  for (UnderWay& gather : under_way_) {
    if (is_due(gather)) wait_for(*gather.transfer);
  }
  std::erase_if(under_way_, is_due);
}

void Gatherer::drain() {
  finish(nullptr);
  release_all();
  std::erase_if(units_, [](const auto& entry) { return entry.second.unit.expired(); });
  for (auto& [id, known] : units_) {
    if (known.served.use_count() != 1 || known.retired_here) continue;
    known.retired_here = true;
    retired_.push_back(id);
  }
}

}  // namespace lockstep::zero
