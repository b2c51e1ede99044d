// Whether, where and why runs differ: `lockstep compare` as a library.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

namespace apps {
struct Study;
}

struct CompareOptions {
  /// The largest gap between training losses that counts as agreement. Without it, every bit that
  /// both sides recorded must be equal.
  std::optional<double> tolerance;
  /// The loss's column in another trainer's file. By default it is found by its name.
  std::string loss_column;
};

/// Something recorded with two runs that is not the same in both.
struct SettingChange {
  enum class Kind : uint8_t { recipe, data, build, hardware, layout };

  Kind kind = Kind::recipe;
  std::string key;
  std::string reference_value;
  std::string value;
  /// Whether it best explains the first difference. Never for the layout.
  bool is_likely_cause = false;
};

struct Difference {
  int64_t step = 0;
  /// "loss", "gradient norm", "gradients", "rate", "validation loss" or "weights".
  std::string quantity;
  /// 0 for gradients and weights, of which only hashes are known.
  double reference_value = 0;
  double value = 0;
};

/// One run against another, over the steps that both have.
struct Verdict {
  /// Places in the list of runs. The reference is the first run, or an earlier one that this run
  /// equals from start to end.
  size_t run = 0;
  size_t reference = 0;
  int64_t shared_steps = 0;

  std::optional<Difference> first_difference;  // none if they agree
  std::optional<Difference> first_loss_difference;
  double largest_gap = 0;  // of the losses
  int64_t largest_gap_step = 0;
  /// Where both runs logged gradient hashes: the first step at which any differs, and the
  /// parameters whose hashes do, in the model's order.
  int64_t tensors_step = 0;
  std::vector<std::string> tensors;
  std::vector<SettingChange> changes;
};

class Comparison {
 public:
  /// Each path is a run folder, which may still be growing, a folder of these, or another trainer's
  /// log. Bad input throws InputError.
  explicit Comparison(const std::vector<std::string>& paths, const CompareOptions& options = {});

  bool agree() const;
  /// One for each run but the first.
  const std::vector<Verdict>& verdicts() const;

  /// The verdicts in words, and a ranking of runs whose recipes differ.
  std::string report() const;
  /// Lines on how the inputs were read, such as a row that was cut short.
  std::string notes() const;

  /// The losses as text so many `columns` wide. `graphics` allows colour and braille dots.
  std::string plot(int columns = 80, bool graphics = false) const;
  /// One page that needs no other file.
  std::string html() const;
  /// A small picture of the losses and their gaps.
  std::string svg() const;

 private:
  std::shared_ptr<const apps::Study> study_;
};

}  // namespace lockstep
