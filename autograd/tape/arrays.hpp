// What the library's own ops need of a tensor beyond its public face.
#pragma once

#include "lockstep/autograd/op.hpp"
#include "runtime/fail.hpp"
#include "runtime/memory/array.hpp"

namespace lockstep {

/// Throws, naming the op that is running, if the tensor is undefined.
const Array& array_of(const Tensor& tensor);

/// The elements for a kernel, gathered if need be; absent for an undefined tensor.
inline View acquire(const Tensor& tensor) { return static_cast<View>(tensor); }

/// A tensor with no history over `array`.
Tensor wrap(Array array);

/// Finishes an op whose output is `view`, a view of its one input `base`. Changes in place then
/// reach the history of both.
Tensor finish_view(Op& op, const Tensor& base, Array view, BackwardRule rule);

/// To be called after a kernel has changed the tensor's values in place.
void mark_written(const Tensor& tensor);

/// Whether a change to `target` in place, computed from `other`, must go through copy_() to be
/// recorded. Otherwise a kernel may write to it directly and call mark_written().
bool write_is_recorded(const Tensor& target, const Tensor& other = {});

/// `if (bad) fail_op(op, "shapes {} and {} differ; ...", a, b);`
template <class... Args>
[[noreturn, gnu::cold]] void fail_op(const Op& op, fmt::format_string<const Args&...> format,
                                     const Args&... args) {
  op.fail(fmt::vformat(format, fmt::make_format_args(args...)));
}

/// An axis counted from the front. Throws, naming the op that is running, if it is out of range.
int wrap_axis(int64_t axis, int dims);

}  // namespace lockstep
