#include <algorithm>
#include <bit>
#include <cmath>

#include "apps/compare/study.hpp"

namespace lockstep::apps {
namespace {

bool same_bits(double first, double second) {
  return std::bit_cast<uint64_t>(first) == std::bit_cast<uint64_t>(second) ||
         (std::isnan(first) && std::isnan(second));
}

/// The mean loss over the `span` steps that end with `last`, if the curve covers just those.
std::optional<double> mean_loss(const Curve& curve, const Point& last, int64_t span) {
  if (last.span == span) return last.loss;
  double sum = 0;
  int64_t covered = 0;
  for (int64_t i = &last - curve.points.data(); i >= 0 && covered < span; --i) {
    const Point& point = curve.points[i];
    if (point.step != last.step - covered) break;
    sum += point.loss * static_cast<double>(point.span);
    covered += point.span;
  }
  if (covered != span) return {};
  return sum / static_cast<double>(span);
}

bool gradients_differ(const SharedStep& shared) {
  const auto& first = shared.reference->gradients_digest;
  const auto& second = shared.point->gradients_digest;
  return first && second && *first != *second;
}

/// In the order in which a step computes them.
std::optional<Difference> difference_beside_loss(const SharedStep& shared) {
  const int64_t step = shared.point->step;
  const auto in = [&](const char* quantity, auto member) -> std::optional<Difference> {
    const std::optional<double>& first = shared.reference->*member;
    const std::optional<double>& second = shared.point->*member;
    if (!first || !second || same_bits(*first, *second)) return {};
    return Difference{step, quantity, *first, *second};
  };
  if (auto found = in("gradient norm", &Point::grad_norm)) return found;
  if (gradients_differ(shared)) return Difference{step, "gradients"};
  if (auto found = in("rate", &Point::lr)) return found;
  return in("validation loss", &Point::validation_loss);
}

bool final_weights_differ(const Curve& first, const Curve& second) {
  return !first.weights_hash.empty() && !second.weights_hash.empty() &&
         first.points.back().step == second.points.back().step &&
         first.weights_hash != second.weights_hash;
}

/// The difference from which to guess the cause. A tolerance judges the losses alone, and so passes
/// over rates that parted earlier.
std::optional<Difference> telling_difference(const std::vector<SharedStep>& steps,
                                             const std::optional<Difference>& first) {
  for (const SharedStep& shared : steps) {
    if (!first || shared.point->step >= first->step) break;
    if (shared.reference->lr != shared.point->lr) return Difference{shared.point->step, "rate"};
  }
  return first;
}

}  // namespace

double gap_between(double first, double second) {
  if (same_bits(first, second)) return 0;
  return std::isfinite(first) && std::isfinite(second) ? std::abs(first - second) : INFINITY;
}

std::vector<SharedStep> shared_steps(const Curve& reference, const Curve& curve) {
  std::vector<SharedStep> shared;
  auto other = reference.points.begin();
  for (const Point& point : curve.points) {
    while (other != reference.points.end() && other->step < point.step) ++other;
    if (other == reference.points.end() || other->step != point.step) continue;
    const int64_t span = std::max(point.span, other->span);
    const auto first = mean_loss(reference, *other, span);
    const auto second = mean_loss(curve, point, span);
    if (first && second) shared.push_back({&*other, &point, *first, *second});
  }
  return shared;
}

Verdict judge(const Curve& reference, const Curve& curve, std::optional<double> tolerance) {
  // Other trainers define norms and rates in their own ways.
  const bool compares_all = reference.is_own && curve.is_own && !tolerance;
  Verdict verdict;
  const std::vector<SharedStep> steps = shared_steps(reference, curve);
  for (const SharedStep& shared : steps) {
    const int64_t step = shared.point->step;
    ++verdict.shared_steps;
    const double gap = gap_between(shared.reference_loss, shared.loss);
    if (gap > verdict.largest_gap) {
      verdict.largest_gap = gap;
      verdict.largest_gap_step = step;
    }
    const bool agrees =
        tolerance ? gap <= *tolerance : same_bits(shared.reference_loss, shared.loss);
    if (!agrees && !verdict.first_loss_difference) {
      verdict.first_loss_difference = {step, "loss", shared.reference_loss, shared.loss};
    }
    if (!verdict.first_difference) verdict.first_difference = verdict.first_loss_difference;
    if (!compares_all) continue;
    if (!verdict.first_difference) verdict.first_difference = difference_beside_loss(shared);
    if (verdict.tensors_step == 0 && gradients_differ(shared)) {
      verdict.tensors_step = step;
      verdict.tensors = differing_gradients(reference, *shared.reference, curve, *shared.point);
    }
  }
  if (compares_all && !verdict.first_difference && final_weights_differ(reference, curve)) {
    verdict.first_difference = {curve.points.back().step, "weights"};
  }
  verdict.changes =
      find_changes(reference, curve, telling_difference(steps, verdict.first_difference));
  return verdict;
}

}  // namespace lockstep::apps
