// Recompute. The ops of a region are recorded as usual, but what they save is left as empty slots.
// The first rule that needs one runs the region again, which fills them all. The original nodes
// stay, so sums keep their order.
#pragma once

#include <unordered_map>

#include "autograd/recompute/offloaded_inputs.hpp"
#include "autograd/tape/recompute_hooks.hpp"
#include "lockstep/autograd/checkpoint.hpp"
#include "runtime/random_state.hpp"

namespace lockstep {

class Replay;

class detail::Region final : public RegionHooks, public std::enable_shared_from_this<Region> {
 public:
  using Function = std::function<void(const std::vector<Tensor>&)>;

  /// Both begin and end the first run.
  Region(const std::vector<Tensor>& inputs, Function function);
  void close();

  void log_op(const char* name, std::span<const Tensor> inputs) override;
  void log_number(double value) override;
  void note_use(const Storage& storage) override;
  void forget_use(const Storage& storage) override;
  std::shared_ptr<Slot> log_save(const Tensor& tensor) override;
  void refill() override;
  void empty_slots() override;

 private:
  friend class lockstep::Replay;

  struct LoggedOp {
    const char* name;
    std::vector<bool> needs_grad;
    /// By input: those that the code neither made nor got as an argument, such as weights.
    std::vector<std::pair<size_t, Array>> outer_operands;
    std::vector<double> numbers;
  };
  /// What a second run must find: what the first op in grad mode saw, or else the last op of all.
  /// Earlier ops under NoGrad may belong to a change that the second run skips.
  struct Used {
    uint64_t version = 0;
    bool in_grad_mode = false;
  };

  Function function_;
  std::vector<Saved> inputs_;
  OffloadedInputs offloaded_;
  Node user_;  // names the region in errors
  RandomState random_;
  Region* outer_;  // during the first run
  uint64_t first_storage_;
  uint64_t outermost_first_storage_;
  std::vector<uint64_t> argument_storages_;
  uint64_t first_storage_of_op_ = 0;  // of the last one logged
  std::vector<LoggedOp> ops_;
  std::vector<std::weak_ptr<Slot>> saves_;
  std::unordered_map<uint64_t, Used> older_storages_;
};

/// A second run of a region.
class Replay final : public ReplayHooks {
 public:
  /// Thrown to end the run once the last slot is full.
  struct Complete {};

  explicit Replay(detail::Region& region);
  ~Replay() override;

  const std::vector<bool>& next_op(const char* name, std::span<const Tensor> inputs) override;
  void next_number(double value) override;
  void next_save(const Tensor& tensor) override;
  void check_use(const Storage& storage) const override;
  void check_write(const Storage& storage) const override;
  bool made(const Node& node) const override { return node.sequence >= first_node_; }
  void restore_requires_grad_afterwards(const Tensor& leaf) override;

  [[noreturn]] void fail_different(const std::string& difference) const;

 private:
  detail::Region& region_;
  uint64_t first_node_;
  uint64_t first_storage_;
  size_t ops_done_ = 0;
  size_t numbers_done_ = 0;  // of the last op
  size_t saves_done_ = 0;
  size_t saves_needed_;
  std::vector<std::pair<Tensor, bool>> switched_;
};

}  // namespace lockstep
