#include "zero/reducer.hpp"

#include <utility>

#include "zero/engine_state.hpp"

namespace lockstep::zero {

Reducer::Reducer(dist::World& world) : world_(world), peers_(world.size()) {}

void Reducer::add(Parameter& parameter) {
  parameters_[{parameter.unit->id, parameter.index}] = &parameter;
}

void Reducer::remove(const Parameter& parameter) {
  parameters_.erase({parameter.unit->id, parameter.index});
  std::erase_if(arrivals_, [&](const Arrival& arrival) { return arrival.parameter == &parameter; });
}

void Reducer::begin_round(int64_t round) { mine_.position = {round}; }
void Reducer::end_rounds() { mine_.position = {kDone}; }

void Reducer::reset() {
  mine_ = {};
  peers_.assign(world_.size(), {});
}

void Reducer::begin_pass(int pass, std::set<int32_t> units) {
  mine_.position.pass = pass;
  mine_.units_to_come = std::move(units);
  units_changed_ = true;
}

void Reducer::contribute(int32_t unit, std::vector<Contribution> contributions, float weight) {
  if (contributions.empty()) {
    mine_.units_to_come.erase(unit);
    units_changed_ = true;
    return;
  }
  Offer offer{unit, weight};
  for (auto& [parameter, values] : contributions) {
    values = converted(values.flat(), parameter->engine.recipe.reduce_dtype, values.device(),
                       Arena::compute,
                       {Category::communication, "a gradient", parameter->weights().name});
    offer.indices.push_back(parameter->index);
  }
  offered_ = std::move(contributions);
  mine_.offer = std::move(offer);
  offer_posted_ = false;
  if (world_.size() == 1) {
    peers_[0] = {mine_.position, {}, mine_.offer};
    start({0});
    return settle();
  }
  while (mine_.offer) world_.exchange();
}

void Reducer::post(dist::Writer& post) {
  post.put(mine_.position).put(units_changed_);
  if (std::exchange(units_changed_, false)) {
    post.put(std::vector(mine_.units_to_come.begin(), mine_.units_to_come.end()));
  }
  const bool offers = mine_.offer && !std::exchange(offer_posted_, true);
  post.put(offers);
  if (offers) post.put(mine_.offer->unit).put(mine_.offer->weight).put(mine_.offer->indices);
}

void Reducer::serve(std::vector<dist::Reader>& posts) {
  std::vector<int> waiting;
  for (int rank = 0; rank < world_.size(); ++rank) {
    dist::Reader& post = posts[rank];
    Peer& peer = peers_[rank];
    peer.position = post.get<Position>();
    if (post.get<bool>()) {
      const auto units = post.get<std::vector<int32_t>>();
      peer.units_to_come = std::set(units.begin(), units.end());
    }
    if (post.get<bool>()) {
      peer.offer = {post.get<int32_t>(), post.get<float>(), post.get<std::vector<int32_t>>()};
    }
    if (peer.offer) waiting.push_back(rank);
  }
  std::ranges::sort(waiting, {}, [&](int rank) { return number_of(rank); });
  std::vector<int> senders;
  for (int rank : waiting) {
    if (!is_turn_of(rank)) continue;
    peers_[rank].units_to_come.erase(peers_[rank].offer->unit);
    senders.push_back(rank);
  }
  if (!senders.empty()) start(senders);
}

bool Reducer::is_turn_of(int rank) const {
  const Peer& sender = peers_[rank];
  for (int other = 0; other < world_.size(); ++other) {
    const Peer& peer = peers_[other];
    if (peer.position.round == kDone || number_of(other) >= number_of(rank)) continue;
    if (number_of(other) + world_.size() < number_of(rank)) return false;
    if (peer.position.pass < sender.position.pass) return false;
    if (peer.position.pass == sender.position.pass &&
        peer.units_to_come.contains(sender.offer->unit)) {
      return false;
    }
  }
  return true;
}

void Reducer::start(const std::vector<int>& senders) {
  settle();
  const int me = world_.rank();
  std::vector<dist::Message> sends;
  std::vector<dist::Message> receives;
  std::map<std::pair<Parameter*, int>, size_t> positions;
  for (int sender : senders) {
    const Offer offer = *std::exchange(peers_[sender].offer, {});
    const int pass = static_cast<int>(peers_[sender].position.pass);
    for (size_t i = 0; i < offer.indices.size(); ++i) {
      Parameter& parameter = *parameters_.at({offer.unit, offer.indices[i]});
      const Weights& weights = parameter.weights();
      const Range mine = parameter.shard();
      Array slice;
      if (sender == me) {
        const Array whole = std::move(offered_[i].values);
        slice = whole.flat(mine.begin, mine.count);
        for (int peer = 0; peer < world_.size(); ++peer) {
          const Range theirs = weights.partition.of(peer);
          if (peer == me || theirs.count == 0) continue;
          sends.push_back({peer, whole.flat(theirs.begin, theirs.count)});
        }
      } else {
        slice = allocate(mine.count, parameter.engine.recipe.reduce_dtype, weights.device,
                         {Category::communication, "a gradient", weights.name});
        if (mine.count > 0) receives.push_back({sender, slice});
      }
      const auto [position, is_new] = positions.try_emplace({&parameter, pass}, arrivals_.size());
      if (is_new) arrivals_.push_back({&parameter, pass});
      arrivals_[position->second].terms.push_back({std::move(slice), offer.weight});
    }
    if (sender == me) {
      mine_.units_to_come.erase(offer.unit);
      mine_.offer.reset();
      offered_.clear();
    }
  }
  if (sends.empty() && receives.empty()) return;
  transfer_ = world_.transport().start(std::move(sends), std::move(receives));
}

void Reducer::settle() {
  if (transfer_) transfer_->wait();
  transfer_.reset();
  for (Arrival& arrival : std::exchange(arrivals_, {})) {
    arrival.parameter->accumulate(arrival.pass, std::move(arrival.terms));
  }
}

}  // namespace lockstep::zero
