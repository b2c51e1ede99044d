#include "zero/step/coordinator.hpp"

#include "autograd/tape/tape_state.hpp"

namespace lockstep::zero {

std::shared_ptr<Coordinator> Coordinator::current() {
  dist::World& world = *dist::World::current();
  if (!world.service) world.service = std::make_shared<Coordinator>(world);
  return std::static_pointer_cast<Coordinator>(world.service);
}

Coordinator::Coordinator(dist::World& world)
    : world_(world), gatherer_(world), reducer_(world), router_(*this) {
  tape().listener = &router_;
}

Coordinator::~Coordinator() {
  if (tape().listener == &router_) tape().listener = nullptr;
}

int32_t Coordinator::add(Accumulation& engine) {
  for (Parameter* parameter : engine.model().parameters()) reducer_.add(*parameter);
  engines_.push_back(&engine);
  return engines_made_++;
}

void Coordinator::remove(const Accumulation& engine) {
  for (const Parameter* parameter : engine.model().parameters()) reducer_.remove(*parameter);
  std::erase(engines_, &engine);
}

std::string Coordinator::post() {
  dist::Writer post;
  gatherer_.post(post);
  reducer_.post(post);
  return post.bytes();
}

void Coordinator::serve(const std::vector<std::string>& posts) {
  // A rank that has no engine yet posts nothing, and the collective that makes one is still to
  // come.
  if (std::ranges::any_of(posts, &std::string::empty)) return;
  std::vector<dist::Reader> readers(posts.begin(), posts.end());
  gatherer_.serve(readers);
  reducer_.serve(readers);
}

void Coordinator::drain() {
  reducer_.drain();
  gatherer_.drain();
}

}  // namespace lockstep::zero
