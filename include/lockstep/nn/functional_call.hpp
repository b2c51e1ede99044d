#pragma once

#include "lockstep/nn/state_dict.hpp"

namespace lockstep {

namespace detail {

/// While it lives, the named parameters and buffers stand for the given tensors.
class SubstitutedState {
 public:
  SubstitutedState(ModuleBase& model, const StateDict& substitutes);
  ~SubstitutedState();
  SubstitutedState(const SubstitutedState&) = delete;
  SubstitutedState& operator=(const SubstitutedState&) = delete;

 private:
  struct Originals;
  std::unique_ptr<Originals> originals_;
};

}  // namespace detail

/// Returns model(arguments...), computed with `substitutes` in place of the parameters and buffers
/// of those names. Gradients flow to the substitutes. Nothing in the call is recomputed, since the
/// model has its own tensors again by then.
template <class Model, class... Arguments>
auto functional_call(Model& model, const StateDict& substitutes, Arguments&&... arguments) {
  const detail::SubstitutedState scope(model, substitutes);
  return model(std::forward<Arguments>(arguments)...);
}

}  // namespace lockstep
