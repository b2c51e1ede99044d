// All that the tape knows of recompute.
#pragma once

#include "autograd/tape/node.hpp"

namespace lockstep {

/// Code that runs for the first time and will run again, and so need not keep what its ops save.
class RegionHooks {
 public:
  virtual ~RegionHooks() = default;

  virtual void log_op(const char* name, std::span<const Tensor> inputs) = 0;
  /// One of the numbers of the op that was logged last.
  virtual void log_number(double value) = 0;
  virtual void note_use(const Storage& storage) = 0;
  /// For running statistics, on which no result depends.
  virtual void forget_use(const Storage& storage) = 0;
  /// Null for a tensor that lives on anyway, as a parameter does.
  virtual std::shared_ptr<Slot> log_save(const Tensor& tensor) = 0;

  /// Runs the code again, which fills its slots.
  virtual void refill() = 0;
  virtual void empty_slots() = 0;
};

/// Such code while it runs again.
class ReplayHooks {
 public:
  virtual ~ReplayHooks() = default;

  /// Which inputs of the next op needed a gradient in the first run.
  virtual const std::vector<bool>& next_op(const char* name, std::span<const Tensor> inputs) = 0;
  virtual void next_number(double value) = 0;
  virtual void next_save(const Tensor& tensor) = 0;
  /// Throws if the storage has changed since the first run used it.
  virtual void check_use(const Storage& storage) const = 0;
  /// Throws if the storage was there before this run, which would so repeat a side effect.
  virtual void check_write(const Storage& storage) const = 0;
  virtual bool made(const Node& node) const = 0;
  virtual void restore_requires_grad_afterwards(const Tensor& leaf) = 0;
};

/// The place of a saved tensor that a region will make again.
struct Slot {
  std::shared_ptr<RegionHooks> region;
  Shape shape;
  Array array;
  uint64_t version = 0;
  /// A hash of a few of its first values, where they were finished and could be read at no cost.
  std::optional<uint64_t> sample;
};

/// Tells recompute of a number on which the op's result depends, so that it notices another one.
void note_number(const Op& op, double value);

}  // namespace lockstep
