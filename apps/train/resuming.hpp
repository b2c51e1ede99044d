// What a run that goes on takes over from its start. Every rank makes these calls.
#pragma once

#include "lockstep/apps/trainer.hpp"

namespace lockstep::apps {

/// A job that restarts after a fault resumes the run that it had begun.
void resume_if_restarted(Config& config, TrainOptions& options);

/// A resumed run keeps what the day and the release of its start decided.
void keep_choices_of_start(Config& config, const TrainOptions& options);

/// Applies the DeepSpeed config, if any. A resumed run keeps the batch that it had at the start.
void apply_deepspeed_of_run(Config& config, const TrainOptions& options);

}  // namespace lockstep::apps
