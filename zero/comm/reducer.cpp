#include "zero/comm/reducer.hpp"

#include <utility>

namespace lockstep::zero {

Reducer::Reducer(dist::World& world, bool within_team, TermSink sink)
    : world_(world), routes_{1, within_team}, sink_(std::move(sink)), peers_(world.size()) {}

void Reducer::add(Parameter& parameter, int32_t engine) {
  parameters_[parameter.id()] = {&parameter, engine};
}

void Reducer::remove(const Parameter& parameter) {
  parameters_.erase(parameter.id());
  if (transfer_) transfer_->forget(parameter);
}

void Reducer::begin_round(int64_t round) { mine_.position = {round}; }

void Reducer::wait_for_round(int64_t round) {
  begin_round(round);
  const auto is_behind = [&](const Peer& peer) { return peer.position.round < round; };
  while (std::ranges::any_of(std::span(peers_).subspan(first_rank(), rank_count()), is_behind))
    world_.exchange();
  drain();
}

void Reducer::end_rounds() { mine_.position = {kDone}; }

void Reducer::reset() {
  mine_ = {};
  units_changed_ = false;
  routes_.team_size = 1;
  peers_.assign(world_.size(), {});
}

void Reducer::begin_pass(int pass, const std::set<int32_t>& units) {
  mine_.position.pass = pass;
  mine_.units_to_come.assign(units.begin(), units.end());
  units_changed_ = true;
  factor_engine_ = -1;
}

void Reducer::contribute(int32_t unit, std::vector<Contribution> contributions, float factor) {
  if (contributions.empty()) {
    mine_.cross_off(unit);
    units_changed_ = true;
    return;
  }
  // A presum is of the gradients as they came.
  Offer offer{unit, routes_.within_team ? contributions[0].values.dtype
                                        : contributions[0].parameter->gradient().reduce_dtype()};
  for (const auto& [parameter, values] : contributions) {
    if (routes_.within_team && values.dtype != offer.dtype) offer.dtype = DType::float32;
  }
  offered_.clear();
  for (auto& [parameter, values] : contributions) {
    offered_.push_back(
        converted(values.flat(), offer.dtype, values.device(), Arena::compute,
                  {Category::communication, "a gradient", parameter->weights().name}));
    values = {};
    offer.indices.push_back(parameter->index_in_unit());
  }
  const int32_t engine = parameters_.at(contributions[0].parameter->id()).engine;
  factor_posted_ = std::exchange(factor_engine_, engine) == engine && mine_.factor == factor;
  mine_.factor = factor;
  mine_.offer = std::move(offer);
  offer_posted_ = false;
  if (world_.size() == 1) {
    peers_[0] = {mine_.position, {}, mine_.offer, factor};
    start({0});
    return drain();
  }
  while (mine_.offer) world_.exchange();
}

void Reducer::post(dist::Writer& schedule, dist::Writer& values) {
  schedule.put(mine_.position).put(units_changed_);
  if (std::exchange(units_changed_, false)) schedule.put(mine_.units_to_come);
  const bool offers = mine_.offer && !std::exchange(offer_posted_, true);
  schedule.put(offers);
  if (!offers) return;
  schedule.put(mine_.offer->unit)
      .put(mine_.offer->dtype)
      .put(mine_.offer->indices)
      .put(factor_posted_);
  if (!factor_posted_) values.put(mine_.factor);
}

void Reducer::serve(std::vector<dist::Reader>& schedules, std::vector<dist::Reader>& values) {
  std::vector<int> in_order;
  bool has_offers = false;
  for (int rank = first_rank(); rank < first_rank() + rank_count(); ++rank) {
    dist::Reader& post = schedules[rank];
    Peer& peer = peers_[rank];
    peer.position = post.get<Position>();
    if (post.get<bool>()) peer.units_to_come = post.get<std::vector<int32_t>>();
    if (post.get<bool>()) {
      peer.offer = {post.get<int32_t>(), post.get<DType>(), post.get<std::vector<int32_t>>()};
      if (!post.get<bool>()) peer.factor = values[rank].get<float>();
    }
    has_offers |= peer.offer.has_value();
    if (peer.position.round != kDone) in_order.push_back(rank);
  }
  if (!has_offers) return;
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
    if (number_of(in_order[0]) + rank_count() < number_of(rank)) break;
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

GradientTransfer::Load Reducer::load_of(const Peer& sender) const {
  GradientTransfer::Load load{static_cast<int>(sender.position.pass), {}, sender.offer->dtype};
  for (const int32_t index : sender.offer->indices)
    load.parameters.push_back(parameters_.at({sender.offer->unit, index}).parameter);
  return load;
}

void Reducer::start(const std::vector<int>& senders) {
  drain();
  const int me = world_.rank();
  auto transfer = std::make_unique<GradientTransfer>(world_, routes_);
  if (std::ranges::find(senders, me) != senders.end()) {
    transfer->send(load_of(peers_[me]), std::exchange(offered_, {}), mine_.factor);
    mine_.cross_off(mine_.offer->unit);
    mine_.offer.reset();
  }
  // Senders that follow each other with like offers share a buffer. The first has its own, in which
  // the sum can then live.
  std::vector<int> alike;
  std::vector<float> factors;
  const auto receive_alike = [&] {
    if (!alike.empty()) transfer->receive(load_of(peers_[alike[0]]), alike, factors);
    alike.clear();
    factors.clear();
  };
  int others = 0;
  for (const int sender : senders) {
    const Peer& peer = peers_[sender];
    const Parameter& first = *parameters_.at({peer.offer->unit, peer.offer->indices[0]}).parameter;
    if (!routes_.connects(first.weights().partition, sender, me)) continue;
    if (sender == me) {
      receive_alike();
      transfer->add_own_terms();
      continue;
    }
    const Peer& before = peers_[alike.empty() ? sender : alike.back()];
    if (++others == 2 || before.offer != peer.offer || before.position.pass != peer.position.pass ||
        (before.factor == 0) != (peer.factor == 0)) {
      receive_alike();
    }
    alike.push_back(sender);
    factors.push_back(peer.factor);
  }
  receive_alike();
  for (const int sender : senders) peers_[sender].offer.reset();
  transfer->start();
  transfer_ = std::move(transfer);
}

void Reducer::drain() {
  if (transfer_) std::exchange(transfer_, nullptr)->finish(sink_);
}

}  // namespace lockstep::zero
