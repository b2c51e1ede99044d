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
  /// Counts a write that has dropped what 16 bits cannot hold. The second draws a warning.
  virtual void note_rounded_write() = 0;
};

/// Null unless the tensor is, or views, a parameter that has one.
MasterCopy* master_copy_of(const Tensor& tensor);

/// Gives `edit` the fp32 values behind the tensor, in its shape, to change in place.
void edit_master_of(const Tensor& tensor, FunctionRef<void(const Tensor&)> edit);

/// Replaces those values, and notices a source that is the 16-bit values in a wider type.
void copy_to_master_of(const Tensor& tensor, const Tensor& source);

/// The same values as a new tensor.
Tensor read_master_of(const Tensor& tensor);

}  // namespace lockstep
