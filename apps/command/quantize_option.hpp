// --quantize, for the commands that only run a model.
#pragma once

#include "apps/command/command.hpp"
#include "lockstep/models/language_model.hpp"

namespace lockstep::command {

Option quantize_option();
/// Before the model's first use.
void quantize_as_asked(const Arguments& arguments, LanguageModel& model);

}  // namespace lockstep::command
