#include <fmt/core.h>

#include <algorithm>

#include "apps/compare/study.hpp"
#include "apps/config/words.hpp"

namespace lockstep::apps {
namespace {

using Kind = SettingChange::Kind;

std::string line(const std::string& text) { return "  " + printable(text) + "\n"; }

std::string headline(const Study& study, const Verdict& verdict) {
  const Curve& reference = study.curves[verdict.reference];
  const Curve& curve = study.curves[verdict.run];
  const std::string pair = printable(reference.name + " and " + curve.name);
  const std::string steps =
      fmt::format("{} step{}", verdict.shared_steps, verdict.shared_steps == 1 ? "" : "s");
  if (verdict.first_difference) {
    return fmt::format("{} differ{} from step {}\n", pair,
                       study.tolerance ? fmt::format(" by more than {}", *study.tolerance) : "",
                       verdict.first_difference->step);
  }
  if (study.tolerance) {
    return fmt::format("{} agree within {} over {}\n", pair, *study.tolerance, steps);
  }
  const bool is_whole = reference.is_own && curve.is_own;
  return fmt::format("{}{} are identical, bit for bit, over {}\n", is_whole ? "" : "the losses of ",
                     pair, steps);
}

std::string extent(const Curve& curve, const Verdict& verdict) {
  const bool is_going = curve.is_own && curve.weights_hash.empty();
  if (!is_going && std::ssize(curve.points) == verdict.shared_steps) return "";
  return line(fmt::format("{} has steps {} to {}{}; only shared steps are compared", curve.name,
                          curve.points.front().step, curve.points.back().step,
                          is_going ? " so far, and has not ended" : ""));
}

std::string describe_tensors(const Verdict& verdict) {
  const std::vector<std::string>& names = verdict.tensors;
  if (names.empty()) return "";
  return line(fmt::format("first tensor that differs: the gradient of {} at step {} ({})",
                          names.front(), verdict.tensors_step,
                          names.size() == 1
                              ? "no other does"
                              : fmt::format("{} do; the last is {}", names.size(), names.back())));
}

std::string describe_changes(const Verdict& verdict) {
  std::string causes;
  std::string others;
  std::vector<std::string> layout;
  bool is_rounding = true;
  for (const SettingChange& change : verdict.changes) {
    const std::string text =
        fmt::format("{} ({}): {} against {}", change.key, to_string(change.kind),
                    change.reference_value, change.value);
    if (change.is_likely_cause) {
      causes += line("likely cause: " + text);
      is_rounding &= change.key == "batch.micro" || change.key == "batch.presum";
    } else if (change.kind != Kind::layout) {
      others += line("also changed: " + text);
    } else {
      layout.push_back(change.key);
    }
  }
  if (!causes.empty() && is_rounding) {
    causes += line("that changes only the rounding, unless a layer mixes samples");
  }
  if (!verdict.first_difference && !layout.empty()) {
    others += line("their layouts vary in " + join(layout, " and "));
  }
  return causes + others;
}

std::string advice(const Study& study, const Verdict& verdict) {
  const Curve& reference = study.curves[verdict.reference];
  const Curve& curve = study.curves[verdict.run];
  if (!reference.is_own || !curve.is_own) {
    return study.tolerance ? "" : line("other trainers round in other ways: try --tolerance 1e-4");
  }
  if (std::ranges::any_of(verdict.changes, &SettingChange::is_likely_cause)) return "";
  const bool has_hashes = reference.points[0].gradients_digest && curve.points[0].gradients_digest;
  return line("no recipe key, data, build or hardware explains it, and the layout must not") +
         line(has_hashes ? "run lockstep verify on the config"
                         : "run lockstep verify on the config, or log.gradient_hashes=true");
}

}  // namespace

std::string printable(std::string text) {
  constexpr unsigned char kDelete = 0x7f;
  std::ranges::replace_if(
      text, [](unsigned char byte) { return byte < ' ' || byte == kDelete; }, '?');
  return text;
}

const char* to_string(Kind kind) {
  constexpr const char* kNames[] = {"recipe", "data", "build", "hardware", "layout"};
  return kNames[static_cast<int>(kind)];
}

std::string describe(const Difference& difference) {
  const std::string place = fmt::format("step {}, {}", difference.step, difference.quantity);
  if (difference.quantity == "gradients" || difference.quantity == "weights") return place;
  return fmt::format("{}: {} against {} (gap {:.3g})", place, difference.reference_value,
                     difference.value, gap_between(difference.reference_value, difference.value));
}

std::string describe(const Study& study, const Verdict& verdict) {
  const Curve& reference = study.curves[verdict.reference];
  const Curve& curve = study.curves[verdict.run];
  const std::optional<Difference>& first = verdict.first_difference;
  std::string text = headline(study, verdict);
  if (first) text += line("first difference: " + describe(*first));
  if (first && first->quantity != "loss" && verdict.first_loss_difference) {
    text += line("then: " + describe(*verdict.first_loss_difference));
  }
  if (verdict.largest_gap > 0) {
    text += line(fmt::format("largest gap of the loss: {:.3g} at step {}", verdict.largest_gap,
                             verdict.largest_gap_step));
  }
  if (!curve.weights_hash.empty() && curve.weights_hash == reference.weights_hash) {
    text += line("both end with the weights " + curve.weights_hash);
  }
  text += describe_tensors(verdict) + describe_changes(verdict);
  if (first) text += advice(study, verdict);
  return text + extent(reference, verdict) + extent(curve, verdict);
}

}  // namespace lockstep::apps
