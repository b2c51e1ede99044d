// The data of a RowObjective.
#pragma once

#include "apps/text/data.hpp"
#include "lockstep/apps/objective.hpp"

namespace lockstep::apps {

struct RowData {
  /// Each of its samples holds one number, that of an example. So rows are shuffled, mixed and
  /// filled up to whole steps as all samples are.
  TextData data;
  std::shared_ptr<const Examples> examples;
  /// No example has a longer prompt, or more tokens after it.
  Example largest;
};

RowData read_row_data(const DataSettings& settings, const RowObjective& objective);

/// Those of a micro-batch, without the fillers of an epoch's last step. A plan gets the largest.
std::vector<Example> examples_in(const RowData& rows, const Samples& samples,
                                 const MicroBatch& micro);

}  // namespace lockstep::apps
