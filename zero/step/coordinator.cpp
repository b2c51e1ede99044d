#include "zero/step/coordinator.hpp"

#include "autograd/tape/tape_state.hpp"

namespace lockstep::zero {

std::shared_ptr<Coordinator> Coordinator::current() {
  dist::World& world = *dist::World::current();
  if (!world.service) world.service = std::make_shared<Coordinator>(world);
  return std::static_pointer_cast<Coordinator>(world.service);
}

Coordinator::Coordinator(dist::World& world)
    : world_(world),
      gatherer_(world),
      reducer_(world, false,
               [](Parameter& parameter, int pass, std::vector<Terms> terms) {
                 parameter.gradient().accumulate(pass, std::move(terms));
               }),
      team_reducer_(world, true, std::bind_front(&Presums::add, &presums_)),
      router_(*this) {
  tape().listener = &router_;
}

Coordinator::~Coordinator() {
  if (tape().listener == &router_) tape().listener = nullptr;
}

int32_t Coordinator::add(Accumulation& engine) {
  for (Parameter* parameter : engine.model().parameters()) {
    reducer_.add(*parameter, engines_made_);
    team_reducer_.add(*parameter, engines_made_);
  }
  engines_.push_back(&engine);
  return engines_made_++;
}

void Coordinator::remove(const Accumulation& engine) {
  for (const Parameter* parameter : engine.model().parameters()) {
    reducer_.remove(*parameter);
    team_reducer_.remove(*parameter);
  }
  std::erase(engines_, &engine);
}

void Coordinator::begin_loop(int team_size, StaticSchedule* schedule) {
  reducer_.set_team_size(team_size);
  team_reducer_.set_team_size(team_size);
  schedule_ = schedule;
  // A rehearsal leaves rounds out, so its loops differ.
  if (schedule_ != nullptr && holds_values(default_device()))
    schedule_->begin_loop(world_, gatherer_);
}

void Coordinator::end_rounds() {
  reducer_.end_rounds();
  team_reducer_.end_rounds();
}

void Coordinator::end_loop() {
  if (schedule_ != nullptr) schedule_->end_loop();
  abandon_loop();
}

void Coordinator::abandon_loop() noexcept {
  world_.put_log_away();
  schedule_ = nullptr;
  presums_.discard();
  reducer_.reset();
  team_reducer_.reset();
}

dist::Post Coordinator::post() {
  dist::Writer schedule;
  dist::Writer values;
  gatherer_.post(schedule, !is_static());
  reducer_.post(schedule, values);
  team_reducer_.post(schedule, values);  // last, since only the team reads it
  return {schedule.bytes(), values.bytes()};
}

void Coordinator::serve(const std::vector<dist::Post>& posts) {
  std::vector<dist::Reader> schedules;
  std::vector<dist::Reader> values;
  bool is_needed = !is_static() || !world_.collectives_forbidden;
  for (const dist::Post& post : posts) {
    // A rank that has no engine yet posts nothing, and the collective that makes one is still to
    // come.
    if (post.schedule.empty()) return;
    schedules.emplace_back(post.schedule);
    values.emplace_back(post.values);
    is_needed |= !post.values.empty();
  }
  if (is_needed && world_.size() > 1) ++traffic().exchanges;
  gatherer_.serve(schedules);
  reducer_.serve(schedules, values);
  team_reducer_.serve(schedules, values);
}

void Coordinator::drain() {
  team_reducer_.drain();
  reducer_.drain();
  gatherer_.drain();
}

}  // namespace lockstep::zero
