#include "zero/coordinator.hpp"

#include "autograd/tape_state.hpp"
#include "zero/engine_state.hpp"

namespace lockstep::zero {

Coordinator& Coordinator::current() {
  dist::World& world = *dist::World::current();
  if (!world.service) world.service = std::make_unique<Coordinator>(world);
  return static_cast<Coordinator&>(*world.service);
}

Coordinator::Coordinator(dist::World& world)
    : world_(world), gatherer_(world), reducer_(world), router_(*this) {
  tape.listener = &router_;
}

Coordinator::~Coordinator() {
  if (tape.listener == &router_) tape.listener = nullptr;
  for (EngineState* engine : engines_) engine->joined = nullptr;
}

void Coordinator::add(EngineState& engine) {
  engine.id = engines_made_++;
  engine.joined = this;
  engines_.push_back(&engine);
}

void Coordinator::add(const std::shared_ptr<Unit>& unit) {
  unit->id = units_made_++;
  unit->coordinator = this;
  gatherer_.add(unit);
}

void Coordinator::remove(const EngineState& engine) {
  for (const auto& parameter : engine.parameters) reducer_.remove(*parameter);
  std::erase(engines_, &engine);
}

std::string Coordinator::post() {
  dist::Writer post;
  gatherer_.post(post);
  reducer_.post(post);
  return post.bytes();
}

void Coordinator::serve(const std::vector<std::string>& posts) {
  // A rank that has no engine yet posts nothing, and the meeting that makes one is still to come.
  if (std::ranges::any_of(posts, &std::string::empty)) return;
  std::vector<dist::Reader> readers(posts.begin(), posts.end());
  gatherer_.serve(readers);
  reducer_.serve(readers);
}

void Coordinator::settle() {
  reducer_.settle();
  gatherer_.settle();
}

}  // namespace lockstep::zero
