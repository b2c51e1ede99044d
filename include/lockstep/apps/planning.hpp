#pragma once

#include "lockstep/apps/trainer.hpp"
#include "lockstep/zero/plan.hpp"

namespace lockstep {

struct PlanOptions {
  int ranks = 1;
  bool json = false;
  Cluster cluster;
};

/// What `lockstep plan` prints: the memory that run_training() would take with this config.
std::string plan_report(Config config, const TaskFactory& make_task,
                        const PlanOptions& options = {});

}  // namespace lockstep
