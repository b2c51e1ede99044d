// What a plan says of the traffic between ranks.
#pragma once

#include "lockstep/zero/plan.hpp"
#include "zero/storage/traffic.hpp"

namespace lockstep::zero {

/// The workload's, with every field filled in. InputError if its hosts cannot share the ranks.
Cluster resolve_cluster(const Workload& workload, Device device);
/// As World::ranks_per_host.
int ranks_per_host(const Workload& workload, Device device);

Communication communication_of(const Traffic& step, int ranks, const Cluster& cluster,
                               Device device);
StepTime estimate_step_time(const Communication& sent, double operations, const Cluster& cluster);

/// The GPU memory that NCCL takes on each rank.
int64_t nccl_buffer_bytes(int ranks, const Cluster& cluster);

/// Both give whole lines, or nothing.
std::string advise_on_network(const Workload& workload, const MemoryPlan& plan);
std::string describe_network(const Workload& workload, const MemoryPlan& plan);

}  // namespace lockstep::zero
