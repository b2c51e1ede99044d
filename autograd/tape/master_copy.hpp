// All that autograd knows of a 16-bit parameter's fp32 master copy.
#pragma once

#include "autograd/tape/arrays.hpp"
#include "runtime/function_ref.hpp"

namespace lockstep {

/// A second base of a Provider. All ranks read or edit together.
class MasterCopy {
 public:
  virtual ~MasterCopy() = default;

  virtual bool has_master() const = 0;
  /// A flat copy of all of it.
  virtual Array read_master() = 0;
  /// Keeps what `edit` does to such a copy, and rounds the working values from it.
  virtual void edit_master(FunctionRef<void(const Array&)> edit) = 0;
};

/// Null unless the tensor is, or views, a parameter that has one.
MasterCopy* master_copy_of(const Tensor& tensor);

/// Gives `edit` the fp32 values behind the tensor, in its shape, to change in place.
void edit_master_of(const Tensor& tensor, FunctionRef<void(const Tensor&)> edit);

/// The same values as a new tensor.
Tensor read_master_of(const Tensor& tensor);

}  // namespace lockstep
