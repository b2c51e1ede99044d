#include <algorithm>

#include "kernels/matmul/cpu/gemm.hpp"
#include "kernels/recurrence/delta_chunks_grad.hpp"
#include "runtime/threads/parallel.hpp"

namespace lockstep::kernels::delta {
namespace {

struct Thread {
  template <class Body>
  void each(int64_t rows, int64_t columns, Body body) const {
    for (int64_t i = 0; i < rows; ++i) {
#pragma GCC ivdep
      for (int64_t j = 0; j < columns; ++j) body(i, j);
    }
  }

  void multiply(Matrix out, Matrix a, Matrix b, int64_t m, int64_t n, int64_t k, bool adds) const {
    const auto of = [](Matrix x) { return cpu::Matrix{x.data, x.row_stride, x.column_stride}; };
    cpu::gemm({.m = m,
               .n = n,
               .k = k,
               .a = of(a),
               .b = of(b),
               .out = of(out),
               .addend = adds ? of(out) : cpu::Matrix()});
  }

  void invert(Matrix inverse, Matrix lower, int64_t n) const {
    for (int64_t i = 0; i < n; ++i) {
      float row[kDeltaChunk] = {};
      for (int64_t m = 0; m < i; ++m) {
        const float factor = lower(i, m);
        if (factor == 0) continue;
        for (int64_t j = 0; j <= m; ++j) row[j] -= factor * inverse(m, j);
      }
      row[i] = 1;
      for (int64_t j = 0; j < n; ++j) inverse(i, j) = row[j];
    }
  }
};

template <class Work>
void for_each_head(const Operands& p, int64_t samples, int64_t heads, const Work& work) {
  parallel_for(samples * heads, 1, [&](int64_t begin, int64_t end) {
    auto* scratch = reinterpret_cast<float*>(thread_scratch(0, p.scratch_floats() * sizeof(float)));
    for (int64_t task = begin; task < end; ++task) work(task / heads, task % heads, scratch);
  });
}

void delta_rule(const DeltaRule& k, Stream& /*stream*/) {
  const Operands p(k.problem);
  for_each_head(
      p, k.output.shape[0], p.value_heads, [&](int64_t sample, int64_t head, float* scratch) {
        Chunk<Thread>(Thread(), p, sample, head, scratch)
            .run(k.output.data<float>(), k.chunk_states.data<float>(), k.state.data<float>());
      });
}

void delta_rule_grad(const DeltaRuleGrad& k, Stream& /*stream*/) {
  const Operands p(k.problem);
  for_each_head(p, k.grad_qkv.shape[0], p.key_heads,
                [&](int64_t sample, int64_t head, float* scratch) {
                  ChunkGrad<Thread>::run_key_head(Thread(), p, Gradients(k), sample, head, scratch);
                });
}

const Register<DeltaRule> registered(Device::cpu, delta_rule);
const Register<DeltaRuleGrad> registered_grad(Device::cpu, delta_rule_grad);

}  // namespace
}  // namespace lockstep::kernels::delta
