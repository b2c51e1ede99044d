// Times a forward and backward op on tiny tensors, where bookkeeping is the whole cost. Each case
// is a chain of one op; the chain's sum and the call of backward() are counted in. Prints JSON of
// nanoseconds an op. bench/peer/tiny_ops.py does the same in PyTorch.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/math.hpp"

namespace {

using namespace lockstep;
using Clock = std::chrono::steady_clock;
using Step = Tensor (*)(const Tensor& x, const Tensor& weight);

constexpr int kChain = 20;
constexpr int kChainsPerTiming = 50;
constexpr int kTimings = 40;

double nanoseconds_per_op(Step step) {
  const Tensor x = (rand({4, 4}) + 0.5).requires_grad_();
  const Tensor weight = (rand({4, 4}) + 0.5).requires_grad_();
  Clock::duration best = Clock::duration::max();
  for (int timing = 0; timing < kTimings; ++timing) {
    const auto start = Clock::now();
    for (int chain = 0; chain < kChainsPerTiming; ++chain) {
      Tensor y = x;
      for (int i = 0; i < kChain; ++i) y = step(y, weight);
      y.sum().backward();
    }
    best = std::min(best, Clock::now() - start);
  }
  return std::chrono::duration<double, std::nano>(best).count() / (kChain * kChainsPerTiming);
}

}  // namespace

int main() {
  using In = const Tensor&;
  const std::pair<const char*, Step> cases[] = {
      {"add", [](In x, In w) { return x + w; }},
      {"mul", [](In x, In w) { return x * w; }},
      {"scale", [](In x, In) { return x * 1.01; }},
      {"tanh", [](In x, In) { return tanh(x); }},
      {"relu", [](In x, In) { return relu(x); }},
      {"sum", [](In x, In) { return x.sum(0, true); }},
      {"transpose", [](In x, In) { return x.t(); }},
      {"matmul", [](In x, In w) { return matmul(x, w); }},
  };
  const char* separator = "{";
  for (const auto& [name, step] : cases) {
    fmt::print("{}\"{}\": {:.0f}", separator, name, nanoseconds_per_op(step));
    separator = ", ";
  }
  fmt::print("}}\n");
}
