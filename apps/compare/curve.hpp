// A run as a comparison sees it, whoever trained it.
#pragma once

#include <map>

#include "lockstep/apps/compare.hpp"

namespace lockstep::apps {

struct Point {
  int64_t step = 0;
  double loss = 0;
  int64_t span = 1;  // the loss is the mean over so many steps, up to this one
  std::optional<double> grad_norm;
  std::optional<double> lr;
  std::optional<double> validation_loss;
  std::optional<double> tokens_per_s;
  std::optional<double> peak_tensor_bytes;
  std::optional<double> resident_bytes;
  /// The hashes of a long run would not fit in memory, so a point keeps one hash of them all, and
  /// the place of its line in metrics.jsonl.
  std::optional<size_t> gradients_digest;
  int64_t offset = 0;
};

struct RecordedSetting {
  SettingChange::Kind kind = SettingChange::Kind::layout;
  std::string value;
};

struct Curve {
  std::string name;
  std::vector<Point> points;  // by rising step
  std::vector<std::string> notes;

  // Only Lockstep's own runs have the rest.
  bool is_own = false;
  /// Steps and values by name, such as accuracy and validation_accuracy.
  std::map<std::string, std::vector<std::pair<int64_t, double>>> metrics;
  std::string folder;
  std::map<std::string, RecordedSetting> settings;
  std::string weights_hash;  // after the last point; empty until the run has ended
  int64_t peak_tensor_bytes = 0;
};

inline constexpr std::string_view kOfValidation = "validation_";

Curve read_run(const std::string& folder);
Curve read_log(const std::string& file, const std::string& loss_column);

/// The parameters whose gradient hashes differ between a point of each of two run folders.
std::vector<std::string> differing_gradients(const Curve& first, const Point& first_point,
                                             const Curve& second, const Point& second_point);

}  // namespace lockstep::apps
