#include "lockstep/nn/functional_call.hpp"

#include "autograd/tape/tensor_impl.hpp"
#include "nn/module_access.hpp"

namespace lockstep::detail {

// A module's members are handles to what is registered, so it is the tensors' insides that change.
struct SubstitutedState::Originals {
  struct Insides {
    Tensor target;
    Array array;
    Edge edge;
    bool leaf_requires_grad;
  };

  std::vector<Insides> insides;
  std::vector<ModuleBase*> recomputed;

  void swap() {
    for (Insides& each : insides) {
      TensorImpl& impl = *each.target.impl();
      std::swap(impl.array, each.array);
      std::swap(impl.edge, each.edge);
      std::swap(impl.leaf_requires_grad, each.leaf_requires_grad);
    }
  }
};

SubstitutedState::SubstitutedState(ModuleBase& model, const StateDict& substitutes)
    : originals_(std::make_unique<Originals>()) {
  StateDict own;
  for (const auto& [name, tensor] : ModuleAccess::named_state(model)) own[name] = tensor;
  std::map<const TensorImpl*, std::string> first_names;
  for (const auto& [name, substitute] : substitutes) {
    if (!own.contains(name)) {
      fail("functional_call: the model has no '{}'; use the names of state_dict()", name);
    }
    const Tensor& target = own.at(name);
    if (substitute.shape() != target.shape()) {
      fail("functional_call: '{}' has the shape {}, but the model's has {}", name,
           substitute.shape(), target.shape());
    }
    if (const auto [first, is_new] = first_names.emplace(target.impl().get(), name); !is_new) {
      if (substitutes.at(first->second).is_same(substitute)) continue;
      fail("functional_call: '{}' and '{}' are tied; give one tensor for both", first->second,
           name);
    }
    const bool needs_grad = substitute.requires_grad();
    originals_->insides.push_back({target, array_of(substitute),
                                   needs_grad ? edge_of(substitute) : Edge(),
                                   needs_grad && substitute.is_leaf()});
  }
  for (const auto& [name, module] : model.named_modules()) {
    if (module->recomputes()) originals_->recomputed.push_back(module);
  }
  for (ModuleBase* module : originals_->recomputed) module->set_recompute(false);
  originals_->swap();
}

SubstitutedState::~SubstitutedState() {
  originals_->swap();
  for (ModuleBase* module : originals_->recomputed) module->set_recompute(true);
}

}  // namespace lockstep::detail
