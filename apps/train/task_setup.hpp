#pragma once

#include "lockstep/apps/trainer.hpp"

namespace lockstep::apps {

/// Makes the task, and then resolves `steps`, which may follow from its data. Mistakes in the
/// recipe are reported first, since reading the data may take long.
Task make_task_and_steps(Config& config, const TaskFactory& make_task);

/// 0 for a task that has no epochs.
int64_t steps_in_epoch(const Config& config, const Task& task);

}  // namespace lockstep::apps
