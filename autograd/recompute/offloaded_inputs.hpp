#pragma once

#include "autograd/tape/node.hpp"

namespace lockstep {

/// Copies a flat array away from the device. The result brings a copy back, as often as needed.
/// It is empty for an array that is on another device than the store's.
using ActivationStore = std::function<std::function<Array()>(const Array&)>;

/// The calling rank's, for as long as somebody else keeps it alive.
std::weak_ptr<const ActivationStore>& activation_store();

/// The inputs of an outermost region that wait in the rank's store.
class OffloadedInputs {
 public:
  /// Takes the memory out of those that are worth it. Without a store it does nothing.
  void take_from(std::vector<Saved>& inputs);
  /// Whether an op that saved this storage would keep an offloaded input in memory.
  bool has(const Storage& storage) const;
  /// `input`, which is number `index`, with its memory.
  Saved brought_back(size_t index, Saved input) const;

 private:
  struct Entry {
    size_t index;
    uint64_t serial;
    std::weak_ptr<Storage> original;
    std::function<Array()> fetch;
  };

  std::vector<Entry> entries_;
};

}  // namespace lockstep
