#pragma once

#include <string>

#include "lockstep/autograd/checkpoint.hpp"
#include "lockstep/autograd/tensor.hpp"
#include "lockstep/nn/parameter.hpp"

namespace lockstep {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// What all modules share: named parameters, buffers and children. Derive from Module<T>.
class ModuleBase {
 public:
  ModuleBase();
  virtual ~ModuleBase();
  ModuleBase(const ModuleBase&) = delete;
  ModuleBase& operator=(const ModuleBase&) = delete;

  /// Of the whole tree, in the order of registration. A tied parameter appears once, under its
  /// first name.
  std::vector<NamedTensor> named_parameters() const;
  std::vector<Tensor> parameters() const;
  std::vector<NamedTensor> named_buffers() const;

  struct NamedModule {
    std::string name;
    ModuleBase* module;
  };
  /// This module, whose name is empty, and then its descendants, parents first.
  std::vector<NamedModule> named_modules();

  void train(bool on = true);
  void eval() { train(false); }
  bool is_training() const { return training_; }
  void requires_grad_(bool on = true);
  void zero_grad();

  /// A block is a child of a ModuleList or a Sequential. It is the unit of sharding and recompute.
  bool is_block() const { return is_block_; }
  /// Whether calls to this module run under checkpoint().
  void set_recompute(bool on) { recompute_ = on; }
  bool recomputes() const { return recompute_; }
  /// False for a mere holder of other modules, such as a ModuleList.
  virtual bool is_callable() const { return false; }

 protected:
  /// A new parameter, which takes no memory until it is used.
  Tensor register_parameter(const std::string& name, const Shape& shape, const Init& init);
  /// A tensor with given values as a parameter. Registering another module's parameter ties them.
  Tensor register_parameter(const std::string& name, const Tensor& parameter);
  /// State that is saved with the model but has no gradient.
  Tensor register_buffer(const std::string& name, const Tensor& buffer);

  /// Makes a child: `Linear& head = register_module<Linear>("head", 64, 10);`
  template <class Child, class... Arguments>
  Child& register_module(const std::string& name, Arguments&&... arguments) {
    return register_module(name, std::make_shared<Child>(std::forward<Arguments>(arguments)...));
  }
  /// Adopts a child, which may have other parents too.
  template <class Child>
  Child& register_module(const std::string& name, const std::shared_ptr<Child>& child) {
    add_child(name, child, false);
    return *child;
  }
  /// For containers, whose children are blocks.
  void register_block(const std::string& name, const std::shared_ptr<ModuleBase>& child) {
    add_child(name, child, true);
  }
  /// `index` counted from the front. Throws if it is not that of one of `count` blocks.
  int64_t block_position(int64_t index, int64_t count) const;

 private:
  template <class Derived>
  friend class Module;
  friend struct ModuleAccess;

  /// Names this module in the errors and allocations of the ops that run while it lives.
  class Scope {
   public:
    explicit Scope(const ModuleBase& module);
    ~Scope();

   private:
    const char* outer_;
  };
  struct Members;

  void add_child(const std::string& name, const std::shared_ptr<ModuleBase>& child, bool is_block);
  static void require_alive(const std::weak_ptr<Members>& members);
  [[noreturn]] void fail_uncopyable_argument() const;
  [[noreturn]] void fail_other_class() const;

  std::shared_ptr<Members> members_;
  bool training_ = true;
  bool is_block_ = false;
  bool recompute_ = false;
};

/// The base of a module: `struct Mlp : Module<Mlp> { Tensor forward(const Tensor& x); };`.
/// `forward` may take and return anything. Call the module itself, not `forward`. The call runs
/// Derived::forward, so to change what a module computes, hold it as a child and do not subclass
/// it.
template <class Derived>
class Module : public ModuleBase {
 public:
  bool is_callable() const final { return true; }

  template <class... Arguments>
  auto operator()(Arguments&&... arguments) {
    const Scope scope(*this);
    auto* self = dynamic_cast<Derived*>(this);
    if (self == nullptr) fail_other_class();
    if (recomputes()) {
      if constexpr ((std::is_copy_constructible_v<std::decay_t<Arguments>> && ...)) {
        const auto call = [self, alive = std::weak_ptr(members_)](auto&... each) {
          require_alive(alive);
          return self->forward(each...);
        };
        return checkpoint(call, arguments...);
      } else {
        fail_uncopyable_argument();
      }
    }
    return self->forward(std::forward<Arguments>(arguments)...);
  }
};

}  // namespace lockstep
