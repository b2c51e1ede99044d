#pragma once

#include "runtime/random_state.hpp"
#include "zero/ledger.hpp"

namespace lockstep::zero {

/// One rank's walk through its micro-batches, for training or for evaluation. It gives each its
/// random numbers and keeps its record. The ranks meet before the first and after the last.
class BatchLoop {
 public:
  static std::unique_ptr<BatchLoop> for_training(EngineState& engine);
  static std::unique_ptr<BatchLoop> for_evaluation(EngineState& engine, int64_t samples);
  ~BatchLoop();

  void begin();
  bool done() const { return stage_ == Stage::done; }
  MicroBatch current();
  void advance();

  /// When done, those of all ranks, in global order.
  const std::vector<MicroBatchRecord>& records() const { return records_; }

  // For the current micro-batch.
  /// Returns the number of the pass.
  int begin_pass(const Tensor& loss, const std::vector<EngineState*>& engines);
  void record_measure(const Tensor& value);
  void zero_grad(const Parameter& parameter);
  void defer_running_average(const Tensor& buffer, const Tensor& value, double momentum);
  /// A backward pass threw, so the sums are incomplete.
  void spoil() { spoilt_ = true; }

  double weight() const { return weight_; }
  double loss_scale() const { return engine_.progress.loss_scale; }
  int64_t presum() const { return presum_; }

 private:
  enum class Stage { waiting, running, done };

  BatchLoop(EngineState& engine, bool training, int64_t first_sample, int64_t samples,
            uint64_t random_key);

  int rank_of(int64_t index) const { return static_cast<int>(index / presum_ % engine_.ranks); }
  std::string purpose(const char* verb) const;
  void enter(int64_t index);
  PendingValues::Handle keep(const Tensor& values);
  void check_weight();
  void finish();
  void leave_rank_as_it_was();

  EngineState& engine_;
  const bool training_;
  const int64_t first_sample_;
  const int64_t samples_;
  const uint64_t random_key_;
  const int64_t count_;
  const int64_t presum_;
  PendingValues pending_;

  Stage stage_ = Stage::waiting;
  bool spoilt_ = false;
  int64_t index_ = 0;
  double weight_ = 1;
  std::map<std::pair<int32_t, int32_t>, int32_t> cleared_;
  std::vector<MicroBatchRecord> records_;
  RandomState outer_random_;
  Device outer_device_ = Device::cpu;
};

}  // namespace lockstep::zero
