// What the commands that read data files share.
#pragma once

#include "apps/command/command.hpp"
#include "lockstep/data/corpus.hpp"

namespace lockstep::command {

/// `options`, and then those that say how data is read, and --step.
std::vector<Option> with_data_options(std::vector<Option> options);

Option step_option();

/// Where MODEL is a run, its config gives the defaults.
CorpusOptions corpus_options(const Arguments& arguments);

}  // namespace lockstep::command
