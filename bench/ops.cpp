// Times single ops, forward and backward, on square tensors. Each case is a chain of one op; its
// sum and the call of backward() are counted in. Its twin is peer/ops.py.
#include "bench/steps.hpp"
#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/dropout.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/math.hpp"

using namespace lockstep;

namespace {

using Clock = std::chrono::steady_clock;
using In = const Tensor&;
using Step = Tensor (*)(In x, In weight);

constexpr int kChain = 20;
constexpr std::chrono::milliseconds kTimePerCase(100);

/// Of the fastest chain.
double seconds_per_op(Step step, int64_t side) {
  const Tensor x = (rand({side, side}) + 0.5).requires_grad_();
  const Tensor weight = (rand({side, side}) + 0.5).requires_grad_();
  const auto time_chain = [&] {
    const auto start = Clock::now();
    {
      Tensor y = x;
      for (int i = 0; i < kChain; ++i) y = step(y, weight);
      y.sum().backward();
    }
    return Clock::now() - start;
  };
  auto best = time_chain();
  for (const auto end = Clock::now() + kTimePerCase; Clock::now() < end;) {
    best = std::min(best, time_chain());
  }
  return std::chrono::duration<double>(best).count() / kChain;
}

}  // namespace

int main(int argc, char** argv) {
  const auto numbers = bench::read_numbers(argc, argv, 2, "THREADS SIDE");
  set_num_threads(static_cast<int>(numbers[0]));
  const int64_t side = numbers[1];
  std::vector<std::pair<const char*, Step>> cases = {
      {"x + w", [](In x, In w) { return x + w; }},
      {"x * w", [](In x, In w) { return x * w; }},
      {"x * 1.01", [](In x, In) { return x * 1.01; }},
      {"tanh(x)", [](In x, In) { return tanh(x); }},
      {"relu(x)", [](In x, In) { return relu(x); }},
      {"gelu(x)", [](In x, In) { return gelu(x); }},
      {"dropout(x)", [](In x, In) { return dropout(x, 0.1); }},
      {"x - x.mean(0)", [](In x, In) { return x - x.mean(0); }},
      {"x.t().contiguous()", [](In x, In) { return x.t().contiguous(); }},
  };
  // Larger products would overflow, and have a benchmark of their own.
  if (side <= 32) cases.emplace_back("matmul(x, w)", [](In x, In w) { return matmul(x, w); });
  seconds_per_op(cases[0].second, side);  // new threads take a while to settle on their cores
  const char* separator = "{";
  for (const auto& [name, step] : cases) {
    fmt::print("{}\"{}\": {}", separator, name, seconds_per_op(step, side));
    separator = ", ";
  }
  fmt::print("}}\n");
}
