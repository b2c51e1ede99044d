// What the users of cuBLASLt and cuDNN share.
#pragma once

#include <cublasLt.h>

#include <map>
#include <memory>
#include <vector>

#include "kernels/cuda/cudnn.hpp"
#include "runtime/context.hpp"

namespace lockstep::cuda {

void check(cublasStatus_t status, const char* what);

/// A library's handle or descriptor.
template <class Pointer>
using Owned = std::shared_ptr<std::remove_pointer_t<Pointer>>;

template <class Status, class Object, class... Parameters>
Owned<Object*> create(Status (*make)(Object**, Parameters...), Status (*destroy)(Object*),
                      std::type_identity_t<Parameters>... arguments) {
  Object* object = nullptr;
  check(make(&object, arguments...), "making a handle or a descriptor");
  return {object, destroy};
}

/// All that a plan depends on.
struct PlanKey {
  std::vector<int64_t> numbers;

  /// Adds the view's type, shape and strides.
  void add(const View& view) {
    numbers.push_back(view ? static_cast<int64_t>(view.dtype) * 16 + view.dim() : -1);
    numbers.insert(numbers.end(), view.shape.begin(), view.shape.end());
    numbers.insert(numbers.end(), view.strides.begin(), view.strides.end());
  }
};

/// The calling rank's plan for `key`, made on first use. It lasts until the next call.
template <class Make>
const auto& cached_plan(const PlanKey& key, const Make& make) {
  constexpr size_t kMostPlans = 4096;  // batches of varying length make ever more
  struct Cache {
    std::map<std::vector<int64_t>, std::invoke_result_t<Make>> plans;
  };
  auto& plans = rank_local<Cache>().plans;
  if (const auto found = plans.find(key.numbers); found != plans.end()) return found->second;
  if (plans.size() == kMostPlans) {
    check(cudaDeviceSynchronize(), "waiting for the GPU");  // queued work may use their kernels
    plans.clear();
  }
  return plans.emplace(key.numbers, make()).first->second;
}

}  // namespace lockstep::cuda
