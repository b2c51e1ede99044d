#include "zero/comm/reducer.hpp"

#include <utility>

namespace lockstep::zero {

Reducer::Reducer(dist::World& world) : world_(world), peers_(world.size()) {}

void Reducer::add(Parameter& parameter) { parameters_[parameter.id()] = &parameter; }

void Reducer::remove(const Parameter& parameter) {
  parameters_.erase(parameter.id());
  std::erase_if(arrivals_, [&](const Arrival& arrival) { return arrival.parameter == &parameter; });
}

void Reducer::begin_round(int64_t round) { mine_.position = {round}; }
void Reducer::end_rounds() { mine_.position = {kDone}; }

void Reducer::reset() {
  mine_ = {};
  peers_.assign(world_.size(), {});
}

void Reducer::begin_pass(int pass, const std::set<int32_t>& units) {
  mine_.position.pass = pass;
  mine_.units_to_come.assign(units.begin(), units.end());
  units_changed_ = true;
}

void Reducer::contribute(int32_t unit, std::vector<Contribution> contributions, float weight) {
  if (contributions.empty()) {
    mine_.cross_off(unit);
    units_changed_ = true;
    return;
  }
  Offer offer{unit, weight};
  for (auto& [parameter, values] : contributions) {
    values = converted(values.flat(), parameter->gradient().reduce_dtype(), values.device(),
                       Arena::compute,
                       {Category::communication, "a gradient", parameter->weights().name});
    offer.indices.push_back(parameter->index_in_unit());
  }
  offered_ = std::move(contributions);
  mine_.offer = std::move(offer);
  offer_posted_ = false;
  if (world_.size() == 1) {
    peers_[0] = {mine_.position, {}, mine_.offer};
    start({0});
    return drain();
  }
  while (mine_.offer) world_.exchange();
}

void Reducer::post(dist::Writer& post) {
  post.put(mine_.position).put(units_changed_);
  if (std::exchange(units_changed_, false)) {
    post.put(mine_.units_to_come);
  }
  const bool offers = mine_.offer && !std::exchange(offer_posted_, true);
  post.put(offers);
  if (offers) post.put(mine_.offer->unit).put(mine_.offer->weight).put(mine_.offer->indices);
}

void Reducer::serve(std::vector<dist::Reader>& posts) {
  std::vector<int> in_order;
  for (int rank = 0; rank < world_.size(); ++rank) {
    dist::Reader& post = posts[rank];
    Peer& peer = peers_[rank];
    peer.position = post.get<Position>();
    if (post.get<bool>()) peer.units_to_come = post.get<std::vector<int32_t>>();
    if (post.get<bool>()) {
      peer.offer = {post.get<int32_t>(), post.get<float>(), post.get<std::vector<int32_t>>()};
    }
    if (peer.position.round != kDone) in_order.push_back(rank);
  }
  if (std::ranges::none_of(peers_, [](const Peer& peer) { return peer.offer.has_value(); })) return;
  std::ranges::sort(in_order, {}, [&](int rank) { return number_of(rank); });
  const std::vector<int> senders = take_turns(in_order);
  if (!senders.empty()) start(senders);
}

std::vector<int> Reducer::take_turns(const std::vector<int>& in_order) {
  std::vector<int> senders;
  // For each pass and unit, how many ranks from the front are known not to hold it up.
  std::map<std::pair<int64_t, int32_t>, size_t> cleared;
  for (size_t position = 0; position < in_order.size(); ++position) {
    const int rank = in_order[position];
    // The hindmost rank has another round to come before this one.
    if (number_of(in_order[0]) + world_.size() < number_of(rank)) break;
    Peer& sender = peers_[rank];
    if (!sender.offer) continue;
    const int64_t pass = sender.position.pass;
    const int32_t unit = sender.offer->unit;
    size_t& earlier = cleared[{pass, unit}];
    while (earlier < position && !peers_[in_order[earlier]].may_contribute(pass, unit)) ++earlier;
    if (earlier < position) continue;
    sender.cross_off(unit);
    senders.push_back(rank);
  }
  return senders;
}

void Reducer::start(const std::vector<int>& senders) {
  drain();
  // For each pass and unit, and each of its parameters, who sends it.
  std::map<std::pair<int64_t, int32_t>, std::map<int32_t, std::vector<int>>> routes;
  for (int sender : senders) {
    const Peer& peer = peers_[sender];
    auto& by_index = routes[{peer.position.pass, peer.offer->unit}];
    for (int32_t index : peer.offer->indices) by_index[index].push_back(sender);
  }
  MessageBatch batch(world_);
  for (const auto& [key, by_index] : routes) {
    for (const auto& [index, ranks] : by_index) {
      Parameter& parameter = *parameters_.at({key.second, index});
      arrivals_.push_back(
          {&parameter, static_cast<int>(key.first), route(parameter, ranks, batch)});
    }
  }
  for (int sender : senders) {
    if (sender == world_.rank()) {
      mine_.cross_off(mine_.offer->unit);
      mine_.offer.reset();
      offered_.clear();
    }
    peers_[sender].offer.reset();
  }
  transfer_ = batch.start();
}

std::vector<Terms> Reducer::route(Parameter& parameter, const std::vector<int>& senders,
                                  MessageBatch& batch) {
  const Weights& weights = parameter.weights();
  const Range mine = parameter.shard();
  std::vector<int> others = senders;
  std::erase(others, world_.rank());
  // The first to arrive has its own buffer, in which the sum can then live.
  const auto receive = [&](std::span<const int> ranks) {
    if (ranks.empty()) return Array();
    Array rows = allocate(mine.count * std::ssize(ranks), parameter.gradient().reduce_dtype(),
                          weights.device, {Category::communication, "a gradient", weights.name});
    batch.receive_from(ranks, rows);
    return rows;
  };
  const size_t apart = std::min<size_t>(others.size(), 1);
  const Array first = receive(std::span(others).first(apart));
  const Array rest = receive(std::span(others).subspan(apart));

  std::vector<Terms> terms;
  int64_t row = -1;  // of `rest`
  bool follows_row = false;
  for (int sender : senders) {
    const float weight = peers_[sender].offer->weight;
    if (sender == world_.rank()) {
      const Array& whole =
          std::ranges::find(offered_, &parameter, &Contribution::parameter)->values;
      batch.send_shards(whole, weights.partition);
      terms.push_back({whole.flat(mine.begin, mine.count), {weight}});
      follows_row = false;
      continue;
    }
    if (follows_row) {
      terms.back().values.shape[0] += mine.count;
      terms.back().factors.push_back(weight);
    } else {
      terms.push_back({row < 0 ? first : rest.flat(row * mine.count, mine.count), {weight}});
    }
    follows_row = row++ >= 0;
  }
  return terms;
}

void Reducer::drain() {
  if (transfer_) wait_for(*transfer_);
  transfer_.reset();
  for (Arrival& arrival : std::exchange(arrivals_, {})) {
    arrival.parameter->gradient().accumulate(arrival.pass, std::move(arrival.terms));
  }
}

}  // namespace lockstep::zero
