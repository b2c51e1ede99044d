#pragma once

#include <array>

#include "zero/sharding/partition.hpp"
#include "zero/storage/state_buffer.hpp"

namespace lockstep::zero {

class UnitSource;

/// This rank's part of one parameter's values.
struct Weights {
  const char* name = "";
  Partition partition;
  Device device = Device::cpu;

  /// The elements that this rank updates: all at stage 0, and otherwise its shard.
  Range updated;
  /// The elements in `working`: its slice of the shard group at stage 3, and otherwise all.
  Range held;
  /// In the type that ops read.
  StateBuffer working;
  /// `updated` in fp32, where `working` has 16 bits and the parameter is trained.
  StateBuffer master;
  /// All of `working` on the device, while its unit is in use.
  Array gathered;
  /// Of a quantized parameter: the type of its values. Its elements here are its blocks' bytes.
  std::optional<DType> expands_to;

  /// The fp32 values of `range`, which lies in `updated`. They may be the weights themselves.
  Array read(Range range, Arena arena = Arena::compute) const;
  /// Sets them, in both copies. `values` is in `arena`.
  void write(int64_t begin, const Array& values, Arena arena = Arena::compute) const;
  /// Gives 16-bit weights their master copy, if they have none.
  void require_master(const Place& place);
  /// After a change in place to `whole`, the working values: brings the copies up to date.
  void absorb(const Array& whole) const;
};

/// Parameters that are gathered together, and whose gradients travel together: those of a block,
/// or of one module outside the blocks. It lasts as long as its tensors, engine or no engine.
struct Unit {
  int32_t id = 0;
  std::vector<Weights> weights;
  /// So many consecutive ranks hold one copy of the working weights between them.
  int shard_group = 1;
  /// Whether the weights must be fetched for each use.
  bool on_demand = false;
  /// The unit to fetch ahead while this one is in use, going forward and going backward.
  std::array<int32_t, 2> expected_next = {-1, -1};
  /// Null once the job has ended.
  UnitSource* source = nullptr;
};

/// What a unit needs of the other ranks.
class UnitSource {
 public:
  virtual ~UnitSource() = default;
  /// Gives the unit its id, which agrees because all ranks add the same units in the same order.
  virtual void add(const std::shared_ptr<Unit>& unit) = 0;
  /// Afterwards the unit's `gathered` arrays are whole.
  virtual void gather(const std::shared_ptr<Unit>& unit) = 0;
  /// Returns once no other rank reads the old values of a parameter that all are changing.
  virtual void wait_for_readers(const Weights& weights) = 0;
  /// A copy of the whole master copy, for which all ranks come together. `verb` says why.
  virtual Array gather_master(const Weights& weights, const char* verb) = 0;
};

/// The storage through which ops read `unit->weights[index]`.
std::shared_ptr<Storage> storage_for(const std::shared_ptr<Unit>& unit, int index);

}  // namespace lockstep::zero
