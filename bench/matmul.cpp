// Times the CPU's matrix product on transformer shapes, as a share of the measured FMA peak.
//
//   bench_matmul [NAME]   the shapes whose name contains NAME
//   bench_matmul --peak   only the peak, in GFLOP/s
//   bench_matmul NAME bf16   with operands of that type, and weight gradients in fp32
//
// LOCKSTEP_THREADS sets the number of threads.
#include "kernels/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/matmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {

/// Runs independent chains of FMAs on registers, and returns the number of operations.
double run_fmas(int64_t rounds) {
  constexpr int kChains = 12;
  Floats chains[kChains];
  for (int i = 0; i < kChains; ++i) chains[i] = splat(static_cast<float>(i));
  volatile float factor = 0.999F;
  const Floats a = splat(factor);
  const Floats b = splat(factor / 2);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (int i = 0; i < kChains; ++i) chains[i] = hn::MulAdd(a, chains[i], b);
  }
  Floats total = splat(0);
#pragma GCC unroll 12
  for (int i = 0; i < kChains; ++i) total += chains[i];
  factor = max_of_lanes(total);
  return 2.0 * kChains * kLanes * static_cast<double>(rounds);
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include <fmt/core.h>

#include <chrono>
#include <cstdlib>
#include <ctime>
#include <numeric>
#include <string_view>

#include "kernels/matmul/cpu/gemm.hpp"
#include "kernels/simd/rows.hpp"
#include "runtime/memory/array.hpp"
#include "runtime/threads/parallel.hpp"

namespace lockstep::kernels {
namespace {

HWY_EXPORT(run_fmas);

/// A linear layer's rows, inputs and outputs.
struct Layer {
  std::string_view name;
  int64_t rows, in, out;
};

constexpr Layer kLayers[] = {{"tiny qkv", 768, 128, 384},      {"tiny proj", 768, 128, 128},
                             {"tiny up", 768, 128, 512},       {"tiny down", 768, 512, 128},
                             {"small qkv", 2048, 384, 1152},   {"small proj", 2048, 384, 384},
                             {"small up", 2048, 384, 1536},    {"small down", 2048, 1536, 384},
                             {"gpt2 qkv", 1024, 768, 2304},    {"gpt2 up", 1024, 768, 3072},
                             {"gpt2 down", 1024, 3072, 768},   {"qwen3 q", 1024, 1024, 2048},
                             {"qwen3 up", 1024, 1024, 3072},   {"qwen3 head", 1024, 1024, 49152},
                             {"vocab head", 1024, 768, 50257}, {"smol up", 512, 576, 1536},
                             {"smol down", 512, 1536, 576},    {"smol lora in", 512, 576, 8},
                             {"smol lora out", 512, 8, 1536},  {"odd", 1001, 333, 777},
                             {"one row", 1, 768, 3072}};

/// The best GFLOP/s of at least two calls, over about `seconds`.
double best_rate(double seconds, FunctionRef<double()> run) {
  using Clock = std::chrono::steady_clock;
  double best = 0;
  for (int call = 0; call < 2 || seconds > 0; ++call) {
    const auto start = Clock::now();
    const double operations = run();
    const double taken = std::chrono::duration<double>(Clock::now() - start).count();
    best = std::max(best, operations / taken / 1e9);
    seconds -= taken;
  }
  return best;
}

double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) / 1e9;
}

/// Each thread is timed only while it runs, so other processes cannot lower the peak.
double measure_peak() {
  double best = 0;
  std::vector<double> rates(num_threads());
  for (int round = 0; round < 10; ++round) {
    parallel_parts(num_threads(), [&](int part) {
      const double start = thread_seconds();
      const double operations = HWY_DYNAMIC_DISPATCH(run_fmas)(1 << 23);
      rates[part] = operations / (thread_seconds() - start) / 1e9;
    });
    best = std::max(best, std::accumulate(rates.begin(), rates.end(), 0.0));
  }
  return best;
}

View filled(int64_t rows, int64_t columns, DType dtype) {
  View view = acquire(Array::empty({rows, columns}, dtype, Device::cpu));
  for (int64_t i = 0; i < view.numel(); ++i) {
    const float value = static_cast<float>(i * 7919 % 2003 - 1001) / 1237;
    write_row(view, i, 1, &value);
  }
  return view;
}

void report(const Layer& layer, DType dtype, double peak) {
  const View x = filled(layer.rows, layer.in, dtype);
  const View w = filled(layer.out, layer.in, dtype);
  const View y = filled(layer.rows, layer.out, dtype);
  const View dx = filled(layer.rows, layer.in, dtype);
  const View dw = filled(layer.out, layer.in, DType::float32);
  using cpu::matrix_of;
  const cpu::Gemm products[] = {
      {layer.rows, layer.out, layer.in, matrix_of(x), matrix_of(w).t(), matrix_of(y)},
      {layer.rows, layer.in, layer.out, matrix_of(y), matrix_of(w), matrix_of(dx)},
      {layer.out, layer.in, layer.rows, matrix_of(y).t(), matrix_of(x), matrix_of(dw)}};
  fmt::print("{:<14}{:>6}{:>6}{:>6}", layer.name, layer.rows, layer.in, layer.out);
  for (const cpu::Gemm& product : products) {
    const double rate = best_rate(0.03, [&] {
      cpu::gemm(product);
      return 2.0 * static_cast<double>(product.m * product.n * product.k);
    });
    fmt::print("{:>8.0f} {:>3.0f}%", rate, 100 * rate / peak);
  }
  fmt::print("\n");
}

}  // namespace
}  // namespace lockstep::kernels

int main(int argc, char** argv) {
  using namespace lockstep;
  using namespace lockstep::kernels;
  if (const char* threads = std::getenv("LOCKSTEP_THREADS")) set_num_threads(std::atoi(threads));
  const std::string_view wanted = argc > 1 ? argv[1] : "";
  const DType dtype =
      argc > 2 && std::string_view(argv[2]) == "bf16" ? DType::bfloat16 : DType::float32;
  const double peak = measure_peak();
  if (wanted == "--peak") {
    fmt::print("{:.1f}\n", peak);
    return 0;
  }
  fmt::print("FMA peak: {:.0f} GFLOP/s on {} threads with {}\n", peak, num_threads(),
             vector_targets().front());
  fmt::print("{:<14}{:>6}{:>6}{:>6}{:>13}{:>13}{:>13}\n", "GFLOP/s", "rows", "in", "out", "forward",
             "dX", "dW");
  for (const Layer& layer : kLayers) {
    if (layer.name.find(wanted) != std::string_view::npos) report(layer, dtype, peak);
  }
}
#endif
