#include "lockstep/nn/module.hpp"

#include <unordered_set>
#include <utility>

#include "autograd/tape/tensor_impl.hpp"
#include "nn/module_access.hpp"
#include "runtime/context.hpp"

namespace lockstep {
namespace {

std::string joined(const std::string& path, const std::string& name) {
  return path.empty() || name.empty() ? path + name : path + "." + name;
}

}  // namespace

struct ModuleBase::Members {
  struct Child {
    std::string name;
    std::shared_ptr<ModuleBase> module;
  };

  const char* path = "";
  bool has_parent = false;
  std::vector<NamedTensor> parameters;
  std::vector<NamedTensor> buffers;
  std::vector<Child> children;
  std::unordered_set<std::string> names;

  std::string description(const char* if_unnamed) const {
    return *path == '\0' ? if_unnamed : fmt::format("the module '{}'", path);
  }

  void claim(const std::string& name) {
    if (name.empty() || name.find('.') != std::string::npos) {
      fail("'{}' cannot name a part of a module: a name must not be empty or hold a dot", name);
    }
    if (!names.insert(name).second) {
      fail("a module already has a part named '{}'; give each part its own name", name);
    }
  }

  static std::vector<NamedTensor> collect(const ModuleBase& root,
                                          std::vector<NamedTensor> Members::*list) {
    std::vector<NamedTensor> all;
    std::unordered_set<const TensorImpl*> seen;
    for (const auto& [path, module] : const_cast<ModuleBase&>(root).named_modules()) {
      for (const auto& [name, tensor] : *module->members_.*list) {
        if (seen.insert(tensor.impl().get()).second) all.push_back({joined(path, name), tensor});
      }
    }
    return all;
  }
};

ModuleBase::ModuleBase() : members_(std::make_shared<Members>()) {}
ModuleBase::~ModuleBase() = default;

std::vector<ModuleBase::NamedModule> ModuleBase::named_modules() {
  std::vector<NamedModule> all;
  std::unordered_set<const ModuleBase*> seen;
  for (std::vector<NamedModule> stack = {{"", this}}; !stack.empty();) {
    const NamedModule next = std::move(stack.back());
    stack.pop_back();
    if (!seen.insert(next.module).second) continue;
    all.push_back(next);
    const auto& children = next.module->members_->children;
    for (auto child = children.rbegin(); child != children.rend(); ++child) {
      stack.push_back({joined(next.name, child->name), child->module.get()});
    }
  }
  return all;
}

std::vector<NamedTensor> ModuleBase::named_parameters() const {
  return Members::collect(*this, &Members::parameters);
}

std::vector<NamedTensor> ModuleBase::named_buffers() const {
  return Members::collect(*this, &Members::buffers);
}

std::vector<Tensor> ModuleBase::parameters() const {
  std::vector<Tensor> all;
  for (NamedTensor& named : named_parameters()) all.push_back(std::move(named.tensor));
  return all;
}

void ModuleBase::train(bool on) {
  for (const NamedModule& named : named_modules()) named.module->training_ = on;
}

void ModuleBase::requires_grad_(bool on) {
  for (const Tensor& parameter : parameters()) parameter.requires_grad_(on);
}

void ModuleBase::zero_grad() {
  for (const Tensor& parameter : parameters()) parameter.zero_grad();
}

Tensor ModuleBase::register_parameter(const std::string& name, const Shape& shape,
                                      const Init& init) {
  return register_parameter(name, make_parameter(shape, init));
}

Tensor ModuleBase::register_parameter(const std::string& name, const Tensor& parameter) {
  if (!parameter.is_leaf() || !is_floating(parameter.dtype())) {
    fail("the parameter '{}' must be a floating-point leaf; use detach(), or register_buffer",
         name);
  }
  members_->claim(name);
  Storage& storage = *array_of(parameter).storage;
  if (*storage.name == '\0') storage.name = intern(joined(members_->path, name));
  // A tied parameter may be frozen already.
  if (!std::exchange(parameter.impl()->is_registered, true)) parameter.requires_grad_();
  members_->parameters.push_back({name, parameter});
  return parameter;
}

Tensor ModuleBase::register_buffer(const std::string& name, const Tensor& buffer) {
  if (buffer.requires_grad()) {
    fail("the buffer '{}' requires a gradient; use detach(), or register_parameter", name);
  }
  members_->claim(name);
  array_of(buffer).storage->relabel({Category::parameters, "a buffer"});
  members_->buffers.push_back({name, buffer});
  return buffer;
}

void ModuleBase::add_child(const std::string& name, const std::shared_ptr<ModuleBase>& child,
                           bool is_block) {
  if (!child) fail("the module '{}' is null; make it before registering it", name);
  members_->claim(name);
  members_->children.push_back({name, child});
  child->is_block_ |= is_block;
  if (std::exchange(child->members_->has_parent, true)) return;

  const std::string prefix = joined(members_->path, name);
  for (const auto& [path, module] : child->named_modules()) {
    module->members_->path = intern(joined(prefix, path));
  }
  for (const auto& [path, parameter] : child->named_parameters()) {
    array_of(parameter).storage->name = intern(joined(prefix, path));
  }
}

ModuleBase::Scope::Scope(const ModuleBase& module) : outer_(Context::current().label.module) {
  if (*module.members_->path != '\0') Context::current().label.module = module.members_->path;
}

ModuleBase::Scope::~Scope() { Context::current().label.module = outer_; }

void ModuleBase::require_alive(const std::weak_ptr<Members>& members) {
  if (members.expired()) {
    fail("the recomputed module '{}' was destroyed before backward; keep it as long as its graph",
         Context::current().label.module);
  }
}

void ModuleBase::fail_uncopyable_argument() const {
  fail(
      "the module '{}' cannot be recomputed, since an argument of its forward cannot be copied; "
      "pass a pointer to it",
      members_->path);
}

void ModuleBase::fail_other_class() const {
  fail("{} derives from Module<T> with another class as T; name the class itself there",
       members_->description("a module"));
}

int64_t ModuleBase::block_position(int64_t index, int64_t count) const {
  if (index < -count || index >= count) {
    fail("{} has no block {}, since its size is {}; count from 0, or back from -1",
         members_->description("a ModuleList"), index, count);
  }
  return index < 0 ? index + count : index;
}

const std::vector<NamedTensor>& ModuleAccess::own_parameters(const ModuleBase& module) {
  return module.members_->parameters;
}

std::vector<NamedTensor> ModuleAccess::named_state(const ModuleBase& module) {
  const ModuleBase::Members& members = *module.members_;
  std::vector<NamedTensor> all = members.parameters;
  all.insert(all.end(), members.buffers.begin(), members.buffers.end());
  for (const auto& child : members.children) {
    for (const auto& [name, tensor] : named_state(*child.module)) {
      all.push_back({joined(child.name, name), tensor});
    }
  }
  return all;
}

void ModuleAccess::remove_child(ModuleBase& module, const std::string& name) {
  std::erase_if(module.members_->children, [&](const auto& child) { return child.name == name; });
  module.members_->names.erase(name);
}

std::vector<ModuleBase*> ModuleAccess::children(const ModuleBase& module) {
  std::vector<ModuleBase*> children;
  for (const auto& child : module.members_->children) children.push_back(child.module.get());
  return children;
}

}  // namespace lockstep
