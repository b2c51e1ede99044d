#pragma once

#include <tuple>
#include <type_traits>

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {
namespace detail {

class Region;

/// The ops run while this lives keep no saved tensors; `replay` makes them again from `inputs`.
class RecomputeScope {
 public:
  RecomputeScope(const std::vector<Tensor>& inputs,
                 std::function<void(const std::vector<Tensor>&)> replay);
  ~RecomputeScope();
  RecomputeScope(const RecomputeScope&) = delete;
  RecomputeScope& operator=(const RecomputeScope&) = delete;

 private:
  std::shared_ptr<Region> region_;
};

template <class Arguments, class Visit>
void for_each_tensor(Arguments& arguments, const Visit& visit) {
  const auto visit_one = [&]<class T>(T& argument) {
    if constexpr (std::is_same_v<T, Tensor>) visit(argument);
    if constexpr (std::is_same_v<T, std::vector<Tensor>>) {
      for (Tensor& tensor : argument) visit(tensor);
    }
  };
  std::apply([&](auto&... each) { (visit_one(each), ...); }, arguments);
}

}  // namespace detail

/// Returns function(arguments...), but keeps only the arguments for backward, and calls a copy of
/// `function` again there to make the rest. Gradients and random draws keep every bit. What the
/// function captures by reference must outlive the graph, and it must let exceptions through.
template <class Function, class... Arguments>
auto checkpoint(Function function, Arguments&&... arguments) {
  std::tuple<std::decay_t<Arguments>...> kept(arguments...);
  std::vector<Tensor> inputs;
  detail::for_each_tensor(kept, [&](Tensor& tensor) { inputs.push_back(std::move(tensor)); });
  const detail::RecomputeScope scope(inputs, [function, kept](const std::vector<Tensor>& again) {
    auto restored = kept;
    auto next = again.begin();
    detail::for_each_tensor(restored, [&](Tensor& tensor) { tensor = *next++; });
    std::apply(Function(function), restored);
  });
  return function(arguments...);
}

/// Whether the calling code is being run again for backward. Side effects should then be skipped.
bool is_recomputing();

}  // namespace lockstep
