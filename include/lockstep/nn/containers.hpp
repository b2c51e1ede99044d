#pragma once

#include "lockstep/nn/module.hpp"

namespace lockstep {

/// Blocks named 0, 1, ..., which the owner calls as it likes.
template <class Block>
class ModuleList : public ModuleBase {
 public:
  template <class... Arguments>
  Block& emplace_back(Arguments&&... arguments) {
    return push_back(std::make_shared<Block>(std::forward<Arguments>(arguments)...));
  }
  Block& push_back(const std::shared_ptr<Block>& block) {
    register_block(std::to_string(blocks_.size()), block);
    return blocks_.emplace_back(*block);
  }

  int64_t size() const { return static_cast<int64_t>(blocks_.size()); }
  /// A negative index counts from the end.
  Block& operator[](int64_t index) const { return blocks_[block_position(index, size())]; }
  /// Name the type in a loop, as in `for (Block& block : list)`: `auto` gives a wrapper.
  auto begin() const { return blocks_.begin(); }
  auto end() const { return blocks_.end(); }

 private:
  std::vector<std::reference_wrapper<Block>> blocks_;
};

/// Blocks of any types, named 0, 1, ..., each fed with the output of the one before.
class Sequential : public Module<Sequential> {
 public:
  template <class Block, class... Arguments>
  Block& add(Arguments&&... arguments) {
    return add(std::make_shared<Block>(std::forward<Arguments>(arguments)...));
  }
  template <class Block>
  Block& add(const std::shared_ptr<Block>& block) {
    register_block(std::to_string(calls_.size()), block);
    calls_.emplace_back([raw = block.get()](const Tensor& x) { return (*raw)(x); });
    return *block;
  }

  int64_t size() const { return static_cast<int64_t>(calls_.size()); }

  Tensor forward(Tensor x) {
    for (const auto& call : calls_) x = call(x);
    return x;
  }

 private:
  std::vector<std::function<Tensor(const Tensor&)>> calls_;
};

}  // namespace lockstep
