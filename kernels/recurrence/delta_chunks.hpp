// The gated delta rule by chunks, written once for both back ends. A Team is one CPU thread or one
// block of GPU threads, and finishes each of these calls before the next:
//
//   each(rows, columns, f)           calls f(i, j) for all elements, in any order
//   multiply(out, a, b, m, n, k, adds)   out[m, n] (+)= a[m, k] · b[k, n]
//   invert(inverse, lower, n)        inverse = (1 + lower)⁻¹, for a strictly lower triangle
//
// In a chunk, let c be the running sum of log_decay in each document, D[i, j] = exp(c[i] - c[j])
// where token i sees j, and e[i] = exp(c[i]) where it sees the state S from before. Rows are scaled
// by vectors, and ∘ multiplies elements:
//
//   U = (1 + beta (K Kᵀ ∘ D, below the diagonal))⁻¹ beta (V - e K S)
//   O = e Q S + (Q Kᵀ ∘ D) U
//   next S = e[last] S + (D[last] K)ᵀ U
#pragma once

#include <cmath>

#include "kernels/recurrence/delta_rule.hpp"
#include "runtime/portable_math.hpp"

#ifdef __CUDACC__
#define LOCKSTEP_TEAM __device__
#else
#define LOCKSTEP_TEAM
#endif

namespace lockstep::kernels::delta {

struct Matrix {
  float* data;
  int64_t row_stride;
  int64_t column_stride = 1;

  LOCKSTEP_TEAM float* row(int64_t i) const { return data + i * row_stride; }
  LOCKSTEP_TEAM Matrix t() const { return {data, column_stride, row_stride}; }
  /// Not for a transpose.
  LOCKSTEP_TEAM float& operator()(int64_t i, int64_t j) const { return row(i)[j]; }
};

LOCKSTEP_TEAM inline float dot(const float* a, const float* b, int64_t count) {
  float sums[8] = {};
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    for (int lane = 0; lane < 8; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  float sum =
      ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
  for (; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

/// A DeltaRuleProblem as plain values.
struct Operands {
  float* qkv;
  const float* log_decay;
  const float* beta;
  const int32_t* starts;
  int64_t time, features, key_heads, value_heads, key_width, value_width;

  explicit Operands(const DeltaRuleProblem& p)
      : qkv(p.qkv.data<float>()),
        log_decay(p.log_decay.data<float>()),
        beta(p.beta.data<float>()),
        starts(p.document_starts.data<int32_t>()),
        time(p.qkv.shape[1]),
        features(p.qkv.shape[2]),
        key_heads(p.key_heads),
        value_heads(p.beta.shape[2]),
        key_width(p.key_width),
        value_width(p.value_width) {}

  /// The floats that a team needs for a Chunk and a ChunkGrad.
  int64_t scratch_floats() const {
    return kDeltaChunk * (5 * key_width + 5 * value_width + 7 * kDeltaChunk + 7) +
           key_width * value_width;
  }
};

/// One value head of one sample, a chunk at a time.
template <class Team>
class Chunk {
 public:
  LOCKSTEP_TEAM Chunk(const Team& team, const Operands& p, int64_t sample, int64_t head,
                      float* scratch)
      : team_(team), p_(p), sample_(sample), head_(head), free_(scratch) {}

  /// `state` may be null, and so may `chunk_states`. Both are those of all samples and heads.
  LOCKSTEP_TEAM void run(float* output, float* chunk_states, float* state) {
    const Matrix s = take(dk_, dv_);
    const Matrix kept{state == nullptr ? nullptr : state + number() * dk_ * dv_, dv_};
    team_.each(dk_, dv_,
               [=](int64_t i, int64_t j) { s(i, j) = kept.data == nullptr ? 0 : kept(i, j); });
    for (int64_t chunk = 0; chunk < chunks(); ++chunk) {
      if (chunk_states != nullptr) copy(state_before(chunk_states, chunk), s, dk_, dv_);
      prepare(chunk, s);
      const Matrix o = by_value_head(output);
      team_.multiply(o, q_, s, n_, dv_, dk_, false);
      scale_rows(o, o, e_, n_, dv_);
      team_.multiply(o, scores_, u_, n_, dv_, n_, true);
      if (chunk + 1 == chunks() && state == nullptr) return;
      carry(s);
      team_.multiply(s, fading_k_.t(), u_, dk_, dv_, n_, true);
    }
    copy(kept, s, dk_, dv_);
  }

 protected:
  static constexpr int64_t kSize = kDeltaChunk;

  LOCKSTEP_TEAM Matrix take(int64_t rows, int64_t columns) {
    free_ += rows * columns;
    return {free_ - rows * columns, columns};
  }
  LOCKSTEP_TEAM int64_t number() const { return sample_ * p_.value_heads + head_; }
  LOCKSTEP_TEAM int64_t chunks() const { return (p_.time + kSize - 1) / kSize; }
  LOCKSTEP_TEAM int64_t token(int64_t i) const { return sample_ * p_.time + first_ + i; }
  LOCKSTEP_TEAM int64_t scalar_at(int64_t i) const { return token(i) * p_.value_heads + head_; }
  /// Where the document of row i starts, counted from this chunk. Below 0, the row sees the state.
  LOCKSTEP_TEAM int64_t start_of(int64_t i) const {
    return p_.starts == nullptr ? -1 : p_.starts[token(i)] - first_;
  }
  LOCKSTEP_TEAM float query_scale() const { return 1 / sqrtf(static_cast<float>(dk_)); }

  LOCKSTEP_TEAM Matrix state_before(float* states, int64_t chunk) const {
    return {states + (number() * chunks() + chunk) * dk_ * dv_, dv_};
  }
  LOCKSTEP_TEAM Matrix by_value_head(float* all) const {
    return {all + scalar_at(0) * dv_, p_.value_heads * dv_};
  }
  /// The chunk's queries (0), keys (1) or values (2) in an array like `qkv`.
  LOCKSTEP_TEAM Matrix part_of(float* qkv, int part) const {
    const int64_t own = part == 2 ? head_ * dv_ : head_ / (p_.value_heads / p_.key_heads) * dk_;
    return {qkv + token(0) * p_.features + part * p_.key_heads * dk_ + own, p_.features};
  }

  LOCKSTEP_TEAM void copy(Matrix to, Matrix from, int64_t rows, int64_t columns) const {
    team_.each(rows, columns, [=](int64_t i, int64_t j) { to(i, j) = from(i, j); });
  }
  LOCKSTEP_TEAM void scale_rows(Matrix to, Matrix from, const float* factors, int64_t rows,
                                int64_t columns) const {
    team_.each(rows, columns, [=](int64_t i, int64_t j) { to(i, j) = from(i, j) * factors[i]; });
  }
  /// What is left of a state, or of its gradient, across the chunk.
  LOCKSTEP_TEAM void carry(Matrix s) const {
    team_.each(dk_, dv_, [=, left = e_[n_ - 1]](int64_t i, int64_t j) { s(i, j) *= left; });
  }

  /// Computes all up to U.
  LOCKSTEP_TEAM void prepare(int64_t chunk, Matrix s) {
    first_ = chunk * kSize;
    n_ = p_.time - first_ < kSize ? p_.time - first_ : kSize;
    load();
    team_.multiply(key_products_, k_, k_.t(), n_, n_, dk_, false);
    team_.multiply(scores_, q_, k_.t(), n_, n_, dk_, false);
    team_.each(n_, n_,
               [=, lower = lower_, scores = scores_, products = key_products_, d = d_,
                beta = beta_](int64_t i, int64_t j) {
                 lower(i, j) = j < i ? beta[i] * products(i, j) * d(i, j) : 0;
                 scores(i, j) *= d(i, j);
               });
    team_.invert(inverse_, lower_, n_);

    team_.multiply(recalled_, k_, s, n_, dv_, dk_, false);
    team_.each(n_, dv_,
               [r = surprise_, v = part_of(p_.qkv, 2), x = recalled_, beta = beta_, e = e_](
                   int64_t i, int64_t j) { r(i, j) = beta[i] * (v(i, j) - e[i] * x(i, j)); });
    team_.multiply(u_, inverse_, surprise_, n_, dv_, n_, false);
    scale_rows(fading_k_, k_, d_.row(n_ - 1), n_, dk_);
  }

  LOCKSTEP_TEAM void load() {
    const Matrix query = part_of(p_.qkv, 0);
    const Matrix key = part_of(p_.qkv, 1);
    team_.each(n_, 1, [&](int64_t i, int64_t) {
      q_factors_[i] = query_scale() / sqrtf(dot(query.row(i), query.row(i), dk_) + 1e-6F);
      k_factors_[i] = 1 / sqrtf(dot(key.row(i), key.row(i), dk_) + 1e-6F);
      beta_[i] = p_.beta[scalar_at(i)];
      // Each sum runs back from i, which spares it the cancellation in c[i] - c[j].
      const int64_t start = start_of(i);
      float sum = 0;
      for (int64_t j = n_ - 1; j >= 0; --j) {
        const bool is_seen = j <= i && j >= start;
        d_(i, j) = is_seen ? faded(sum) : 0;
        if (is_seen) sum += p_.log_decay[scalar_at(j)];
      }
      e_[i] = start < 0 ? faded(sum) : 0;
    });
    scale_rows(q_, query, q_factors_, n_, dk_);
    scale_rows(k_, key, k_factors_, n_, dk_);
  }

  /// What has faded below fp32's precision many times over is dropped: its products would be
  /// subnormal, which is slow.
  LOCKSTEP_TEAM static float faded(float log_decay) {
#ifdef __CUDACC__
    return log_decay < -40 ? 0 : expf(log_decay);
#else
    return log_decay < -40 ? 0 : portable::exp(log_decay);
#endif
  }

  const Team& team_;
  const Operands& p_;
  const int64_t sample_, head_;
  float* free_;
  const int64_t dk_ = p_.key_width, dv_ = p_.value_width;
  int64_t first_ = 0;  // token
  int64_t n_ = 0;      // tokens

  const Matrix q_ = take(kSize, dk_), k_ = take(kSize, dk_), fading_k_ = take(kSize, dk_);
  const Matrix recalled_ = take(kSize, dv_);  // K S
  const Matrix surprise_ = take(kSize, dv_), u_ = take(kSize, dv_);
  const Matrix d_ = take(kSize, kSize), key_products_ = take(kSize, kSize);
  const Matrix scores_ = take(kSize, kSize);  // Q Kᵀ ∘ D
  const Matrix lower_ = take(kSize, kSize), inverse_ = take(kSize, kSize);
  float* const q_factors_ = take(1, kSize).data;
  float* const k_factors_ = take(1, kSize).data;
  float* const beta_ = take(1, kSize).data;
  float* const e_ = take(1, kSize).data;
};

}  // namespace lockstep::kernels::delta
