#pragma once

#include "lockstep/apps/objective.hpp"

namespace lockstep::apps {

/// A row's text as a classifier reads it, in training and after.
Document text_to_classify(DataRow& row);

}  // namespace lockstep::apps
