#pragma once

#include "lockstep/runtime/micro_batch.hpp"
#include "runtime/random_state.hpp"
#include "zero/step/buffer_watch.hpp"
#include "zero/step/micro_batch_record.hpp"
#include "zero/step/training_position.hpp"

namespace lockstep::zero {

/// One rank's walk through its micro-batches, for training or for evaluation. It gives each its
/// random numbers and keeps its record. A collective begins it, and another ends it.
class BatchLoop {
 public:
  static std::unique_ptr<BatchLoop> for_training(Accumulation& engine, const Recipe& recipe,
                                                 const TrainingPosition& position);
  static std::unique_ptr<BatchLoop> for_evaluation(Accumulation& engine, const Recipe& recipe,
                                                   const TrainingPosition& position,
                                                   int64_t samples);
  ~BatchLoop();

  void begin();
  bool done() const { return stage_ == Stage::done; }
  MicroBatch current();
  void advance();

  /// When done, those of all ranks, in global order.
  const std::vector<MicroBatchRecord>& records() const { return records_; }

  // For the current micro-batch.
  /// Returns the number of the pass.
  int begin_pass(const Tensor& loss, double scale, const std::vector<Accumulation*>& engines);
  void record_measure(const Tensor& value);
  void record_metric(const std::string& name, const Tensor& value);
  void zero_grad(const Parameter& parameter);
  void defer_running_average(const Tensor& buffer, const Tensor& value, double momentum);
  /// A backward pass threw, so the sums are incomplete.
  void spoil() { spoilt_ = true; }

  double weight() const { return weight_; }
  double loss_scale() const { return engine_.scaler().scale(); }
  int64_t presum() const { return batch_.presum; }
  int team_size() const { return batch_.team_size; }

 private:
  enum class Stage { waiting, running, done };

  struct Batch {
    bool is_training;
    int64_t step;  // those taken before it
    int64_t first_sample;
    int64_t samples;
    int64_t micro_batch;
    int64_t presum;
    int team_size;
    uint64_t random_key;
  };

  BatchLoop(Accumulation& engine, const Batch& batch);

  /// Teams take the presum groups in turn, and their members a group's micro-batches.
  int teams() const { return ranks_ / team_size(); }
  int rank_of(int64_t index) const {
    return static_cast<int>(index / presum() % teams() * team_size() + index % team_size());
  }
  std::string purpose(const char* verb) const;
  void enter(int64_t index);
  PendingValues::Handle keep(const Tensor& values);
  void check_weight();
  void finish();
  void leave_rank_as_it_was();

  Accumulation& engine_;
  const Batch batch_;
  const int ranks_;
  const int64_t count_;  // of micro-batches
  PendingValues pending_;

  Stage stage_ = Stage::waiting;
  bool spoilt_ = false;
  int64_t index_ = 0;
  double weight_ = 1;
  std::map<Parameter::Id, int32_t> cleared_;
  std::vector<MicroBatchRecord> records_;
  BufferWatch buffers_;
  RandomState outer_random_;
  Device outer_device_ = Device::cpu;
};

}  // namespace lockstep::zero
