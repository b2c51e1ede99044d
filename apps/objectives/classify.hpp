#pragma once

#include "lockstep/apps/objective.hpp"

namespace lockstep::apps {

/// A row's text as a classifier reads it, in training and after.
Document text_to_classify(DataRow& row);
/// That text, with the row's label.
Example labelled_text(DataRow& row);

/// The class for which a row's label stands.
class Classes {
 public:
  explicit Classes(const std::vector<std::string>& labels = {});

  /// Below 0 for none. Published data sets give the place of a label's name.
  int64_t of(const std::string& label) const;

 private:
  std::map<std::string, int64_t> by_label_;
  bool has_only_names_;
};

}  // namespace lockstep::apps
