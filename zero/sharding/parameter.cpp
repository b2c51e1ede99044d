#include "zero/sharding/parameter.hpp"

#include "autograd/ops/quantized.hpp"
#include "autograd/tape/tensor_impl.hpp"

namespace lockstep::zero {

Parameter::Parameter(std::string name, Tensor tensor, std::shared_ptr<Unit> unit, int index,
                     int group, Range shard, ShardedGradient gradient)
    : name_(std::move(name)),
      tensor_(std::move(tensor)),
      unit_(std::move(unit)),
      index_(index),
      group_(group),
      shard_(shard),
      gradient_(std::move(gradient)) {
  TensorImpl& impl = impl_of(tensor_);
  ++impl.array.storage->version;  // graphs made so far would feed the wrong place
  ++impl.rewrites;                // and views made so far would never see an update
  auto storage = storage_for(unit_, index);
  impl.array = weights().expands_to
                   ? quantized_array(quantized_of(tensor_)->format, std::move(storage),
                                     impl.array.shape, *weights().expands_to)
                   : Array::over(std::move(storage), impl.array.shape, weights().working.dtype());
  impl.grad = {};
}

void require_unviewed(const std::vector<Parameter*>& parameters) {
  for (const Parameter* parameter : parameters) {
    if (!parameter->weights().gathered) continue;
    fail("'{}' cannot change while a View of it or of its block lives; drop views before the step",
         parameter->name());
  }
}

}  // namespace lockstep::zero
