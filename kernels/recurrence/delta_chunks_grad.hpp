// The gradient of delta_chunks.hpp. It walks the chunks backwards, and computes each again from the
// state before it.
#pragma once

#include "kernels/recurrence/delta_chunks.hpp"

namespace lockstep::kernels::delta {

struct Gradients {
  float* chunk_states;
  float* output;
  float* qkv;
  float* log_decay;
  float* beta;

  explicit Gradients(const DeltaRuleGrad& k)
      : chunk_states(k.chunk_states.data<float>()),
        output(k.grad_output.data<float>()),
        qkv(k.grad_qkv.data<float>()),
        log_decay(k.grad_log_decay.data<float>()),
        beta(k.grad_beta.data<float>()) {}
};

template <class Team>
class ChunkGrad : Chunk<Team> {
  using Base = Chunk<Team>;
  using Base::beta_, Base::d_, Base::dk_, Base::dv_, Base::e_, Base::k_, Base::kSize, Base::n_,
      Base::p_, Base::q_, Base::take, Base::team_, Base::u_;

 public:
  /// The value heads that share a key head add to its gradients, so one team takes them in order.
  LOCKSTEP_TEAM static void run_key_head(const Team& team, const Operands& p,
                                         const Gradients& grads, int64_t sample, int64_t key_head,
                                         float* scratch) {
    const int64_t group = p.value_heads / p.key_heads;
    for (int64_t member = 0; member < group; ++member) {
      ChunkGrad(team, p, sample, key_head * group + member, scratch).run(grads, member > 0);
    }
  }

 private:
  LOCKSTEP_TEAM ChunkGrad(const Team& team, const Operands& p, int64_t sample, int64_t head,
                          float* scratch)
      : Base(team, p, sample, head, scratch) {}

  LOCKSTEP_TEAM void run(const Gradients& grads, bool adds) {
    team_.each(dk_, dv_, [ds = grad_s_](int64_t i, int64_t j) { ds(i, j) = 0; });
    for (int64_t chunk = this->chunks() - 1; chunk >= 0; --chunk) {
      const Matrix s = this->state_before(grads.chunk_states, chunk);
      this->prepare(chunk, s);
      const Matrix grad_o = this->by_value_head(grads.output);
      through_next_state(s);
      through_output(grad_o, s);
      through_solution(grads, s);
      through_products(grads);
      through_norm(this->part_of(grads.qkv, 0), grad_q_, q_, this->q_factors_,
                   static_cast<float>(dk_), adds);
      through_norm(this->part_of(grads.qkv, 1), grad_k_, k_, this->k_factors_, 1, adds);
    }
  }

  LOCKSTEP_TEAM void through_next_state(Matrix s) {
    team_.multiply(grad_u_, this->fading_k_, grad_s_, n_, dv_, dk_, false);
    team_.multiply(grad_k_, u_, grad_s_.t(), n_, dk_, dv_, false);
    team_.each(kSize, 1, [&](int64_t i, int64_t) {
      grad_last_[i] = i < n_ ? dot(grad_k_.row(i), this->fading_k_.row(i), dk_) : 0;
      float sum = 0;
      for (int64_t row = i; row < dk_; row += kSize) sum += dot(grad_s_.row(row), s.row(row), dv_);
      partial_sums_[i] = sum;
    });
    this->scale_rows(grad_k_, grad_k_, d_.row(n_ - 1), n_, dk_);
    this->carry(grad_s_);
  }

  LOCKSTEP_TEAM void through_output(Matrix grad_o, Matrix s) {
    team_.multiply(grad_u_, this->scores_.t(), grad_o, n_, dv_, n_, true);
    team_.multiply(grad_scores_, grad_o, u_.t(), n_, n_, dv_, false);
    this->scale_rows(scaled_, grad_o, e_, n_, dv_);
    team_.multiply(grad_q_, scaled_, s.t(), n_, dk_, dv_, false);
    team_.multiply(grad_s_, q_.t(), scaled_, dk_, dv_, n_, true);
  }

  LOCKSTEP_TEAM void through_solution(const Gradients& grads, Matrix s) {
    const Matrix grad_r = this->surprise_;
    const Matrix v = this->part_of(p_.qkv, 2);
    team_.multiply(grad_r, this->inverse_.t(), grad_u_, n_, dv_, n_, false);
    team_.multiply(grad_products_, grad_r, u_.t(), n_, n_, dv_, false);  // minus that of `lower`
    team_.each(n_, 1, [&](int64_t i, int64_t) {
      const float recalled = e_[i] * dot(grad_r.row(i), this->recalled_.row(i), dv_);
      float sum = dot(grad_r.row(i), v.row(i), dv_) - recalled;
      for (int64_t j = 0; j < i; ++j)
        sum -= grad_products_(i, j) * this->key_products_(i, j) * d_(i, j);
      grads.beta[this->scalar_at(i)] = sum;
      grad_log_e_[i] = dot(grad_q_.row(i), q_.row(i), dk_) - beta_[i] * recalled;
    });
    team_.each(n_, dv_,
               [=, grad_v = this->part_of(grads.qkv, 2), scaled = scaled_, beta = beta_, e = e_](
                   int64_t i, int64_t j) {
                 grad_v(i, j) = beta[i] * grad_r(i, j);
                 scaled(i, j) = -e[i] * beta[i] * grad_r(i, j);
               });
    team_.multiply(grad_k_, scaled_, s.t(), n_, dk_, dv_, true);
    team_.multiply(grad_s_, k_.t(), scaled_, dk_, dv_, n_, true);
  }

  LOCKSTEP_TEAM void through_products(const Gradients& grads) {
    // log_decay[m] is a term of log e[i] for each i from m on, and of log D[i, j] for j < m <= i.
    // Row i of `terms` gets what it adds to the gradient for each m.
    const Matrix terms = this->inverse_;
    team_.each(n_, 1, [&](int64_t i, int64_t) {
      float sum = grad_log_e_[i];
      for (int64_t j = 0; j < kSize && i == n_ - 1; ++j) sum += e_[i] * partial_sums_[j];
      for (int64_t j = 0; j <= i; ++j) {
        terms(i, j) = sum;
        sum += grad_scores_(i, j) * this->scores_(i, j) - grad_products_(i, j) * this->lower_(i, j);
        if (i == n_ - 1) sum += grad_last_[j];
      }
    });
    team_.each(n_, 1, [&](int64_t m, int64_t) {
      float sum = 0;
      for (int64_t i = m; i < n_; ++i) sum += terms(i, m);
      grads.log_decay[this->scalar_at(m)] = sum;
    });

    team_.each(n_, n_,
               [both = this->lower_, scores = grad_scores_, products = grad_products_, d = d_,
                beta = beta_](int64_t i, int64_t j) {
                 const int64_t later = i > j ? i : j;
                 const int64_t earlier = i > j ? j : i;
                 both(i, j) =
                     i == j ? 0 : -beta[later] * products(later, earlier) * d(later, earlier);
                 scores(i, j) *= d(i, j);
               });
    team_.multiply(grad_q_, grad_scores_, k_, n_, dk_, n_, true);
    team_.multiply(grad_k_, grad_scores_.t(), q_, n_, dk_, n_, true);
    team_.multiply(grad_k_, this->lower_, k_, n_, dk_, n_, true);
  }

  /// `unit` is a row times its factor, and `inverse_square` undoes the square of its length.
  LOCKSTEP_TEAM void through_norm(Matrix to, Matrix grad, Matrix unit, const float* factors,
                                  float inverse_square, bool adds) {
    float* along = partial_sums_;
    team_.each(n_, 1, [&](int64_t i, int64_t) {
      along[i] = dot(grad.row(i), unit.row(i), dk_) * inverse_square;
    });
    team_.each(n_, dk_, [=](int64_t i, int64_t j) {
      to(i, j) = (adds ? to(i, j) : 0) + (grad(i, j) - unit(i, j) * along[i]) * factors[i];
    });
  }

  const Matrix grad_s_ = take(dk_, dv_);
  const Matrix grad_q_ = take(kSize, dk_), grad_k_ = take(kSize, dk_);
  const Matrix grad_u_ = take(kSize, dv_), scaled_ = take(kSize, dv_);
  const Matrix grad_scores_ = take(kSize, kSize), grad_products_ = take(kSize, kSize);
  float* const grad_last_ = take(1, kSize).data;  // of log D[last]
  float* const grad_log_e_ = take(1, kSize).data;
  float* const partial_sums_ = take(1, kSize).data;
};

}  // namespace lockstep::kernels::delta
