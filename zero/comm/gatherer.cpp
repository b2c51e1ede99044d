#include "zero/comm/gatherer.hpp"

#include <utility>

#include "runtime/device/backend.hpp"
#include "runtime/fail.hpp"
#include "runtime/profiling/spans.hpp"
#include "zero/comm/gather_whole.hpp"

namespace lockstep::zero {
namespace {

bool is_viewed(const Unit& unit) {
  return std::ranges::any_of(unit.weights, [](const Weights& weights) {
    return weights.gathered.storage.use_count() > 1;
  });
}

Array allocate_whole(const Weights& weights) {
  return allocate(weights.partition.all().count, weights.working.dtype(), weights.device,
                  {Category::gathered, "a parameter", weights.name});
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

Array Gatherer::gather_master(const Weights& weights, const char* verb) {
  world_.barrier(fmt::format("{} the parameter '{}'", verb, weights.name));
  return gather_whole([&](int rank) { return weights.partition.of(rank); }, weights.master,
                      weights.updated.begin, weights.device);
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
  release_except(unit.get(), next.get());
  open(*unit);

  if (world_.size() == 1) {
    if (!is_gathered(*unit)) start_alone(unit);
    if (next) {
      for (const Weights& weights : next->weights) weights.working.read_ahead(weights.held);
      if (next->weights[0].working.reads_can_overlap() && !is_gathered(*next)) start_alone(next);
    }
  } else {
    if (!is_gathered(*unit)) wanted_.push_back(unit->id);
    if (next && !is_gathered(*next)) wanted_.push_back(next->id);
    if (!wanted_.empty()) world_.exchange();
  }
  open(*unit);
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
    unopened_.erase(unit->id);
    for (Weights& weights : unit->weights) weights.gathered = {};
    return false;
  };
  std::vector<std::shared_ptr<Unit>> staying;
  for (const auto& unit : gathered_) {
    if (stays(unit)) staying.push_back(unit);
  }
  gathered_ = std::move(staying);
}

Gatherer::Expectations Gatherer::expectations() const {
  Expectations all;
  for (const auto& [id, known] : units_) {
    if (const auto unit = known.unit.lock()) all[id] = unit->expected_next;
  }
  return all;
}

void Gatherer::expect(const Expectations& expectations) {
  for (const auto& [id, next] : expectations) {
    if (const auto unit = find(id)) unit->expected_next = next;
  }
}

void Gatherer::post(dist::Writer& post, bool may_retire) {
  post.put(std::exchange(wanted_, {}))
      .put(may_retire ? std::exchange(retired_, {}) : std::vector<int32_t>());
}

void Gatherer::serve(std::vector<dist::Reader>& posts) {
  std::map<int32_t, std::vector<int>> askers;
  std::vector<int32_t> retired;
  for (int peer = 0; peer < world_.size(); ++peer) {
    for (int32_t id : posts[peer].get<std::vector<int32_t>>()) {
      const int group = units_.at(id).served->shard_group;
      if (peer / group == world_.rank() / group) askers[id].push_back(peer);
    }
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
  const auto group = RankGroup::around(world_.rank(), unit->shard_group, 1);
  std::vector<SpreadArray> arrays;
  for (const Weights& weights : unit->weights) {
    arrays.push_back(
        {[&weights, group](int member) { return weights.partition.slice(member, group.size); },
         weights.working, 0, [&weights] { return allocate_whole(weights); }});
  }
  const auto gather = std::make_shared<ShardGather>(world_, group, askers, std::move(arrays),
                                                    unit->weights[0].device);
  under_way_.push_back({unit->id, gather});
  if (!std::ranges::binary_search(askers, world_.rank())) return;
  unopened_[unit->id] = gather;
  gathered_.push_back(unit);
}

void Gatherer::start_alone(const std::shared_ptr<Unit>& unit) {
  const Span span("gathering parameters");
  // All memory first: if it runs out, no upload may be under way into what is then freed.
  std::vector<Array> wholes;
  for (const Weights& weights : unit->weights) wholes.push_back(allocate_whole(weights));
  for (size_t i = 0; i < wholes.size(); ++i) {
    if (Event done = unit->weights[i].working.start_read(0, wholes[i])) {
      under_way_.push_back({unit->id, std::make_shared<Upload>(std::move(done))});
    }
  }
  for (size_t i = 0; i < wholes.size(); ++i) unit->weights[i].gathered = std::move(wholes[i]);
  gathered_.push_back(unit);
}

void Gatherer::open(Unit& unit) {
  finish(&unit);
  const auto gather = unopened_.find(unit.id);
  if (gather == unopened_.end()) return;
  std::vector<Array> wholes = gather->second->take_wholes();
  unopened_.erase(gather);
  for (size_t i = 0; i < wholes.size(); ++i) unit.weights[i].gathered = std::move(wholes[i]);
}

void Gatherer::finish(const Unit* only) {
  const auto is_due = [&](const UnderWay& gather) {
    return only == nullptr || gather.unit == only->id;
  };
  for (UnderWay& gather : under_way_) {
    if (is_due(gather)) gather.transfer->wait();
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
