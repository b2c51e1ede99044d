#include "lockstep/zero/plan.hpp"

#include <malloc.h>

#include <algorithm>

#include "lockstep/dist/job.hpp"
#include "runtime/fail.hpp"
#include "zero/plan/network.hpp"
#include "zero/plan/rehearsal.hpp"

namespace lockstep {
namespace zero {
namespace {

// What a run adds to a process besides tensors, measured with `bench/run memory`.
constexpr int64_t kCodeAndGraphs = 2 * kMiB;
constexpr int64_t kMpi = 10 * kMiB;
// An allowance for CUDA's context and its libraries' workspaces. It has not been measured.
constexpr int64_t kGpuLibraries = 1024 * kMiB;

// A stack, and the blocks of a matrix product, which take a huge page for all but small matrices.
int64_t bytes_for_each_thread(const ModuleBase& model) {
  constexpr int64_t kLargeMatrix = 1 << 15;
  const auto is_large = [](const Tensor& parameter) { return parameter.numel() >= kLargeMatrix; };
  return std::ranges::any_of(model.parameters(), is_large) ? 3 * kMiB : kMiB / 4;
}

RankMemory account(const Rehearsal& rehearsal, const Workload& workload, Device device,
                   const Cluster& cluster, const Baseline& baseline) {
  const auto in_huge_pages = [](int64_t bytes) {
    return (bytes + 2 * kMiB - 1) / (2 * kMiB) * 2 * kMiB;
  };
  const bool is_in_job = world_size() == workload.ranks;
  const int threads = is_in_job ? num_threads() : std::max(1, num_threads() / workload.ranks);
  int64_t resident =
      baseline.resident_bytes + kCodeAndGraphs + threads * bytes_for_each_thread(workload.model) +
      in_huge_pages(rehearsal.host.held) +
      bookkeeping_bytes(workload, std::ssize(workload.model.parameters()), rehearsal.most_tensors);
  if (!is_in_job && workload.ranks > 1) resident += kMpi;
  if (device != Device::cuda) resident += in_huge_pages(rehearsal.device.held);
  resident = std::max(resident, baseline.peak_resident_bytes);
  return {
      .device = rehearsal.device.at_peak,
      .host = rehearsal.host.at_peak,
      .disk_bytes = rehearsal.disk_bytes,
      .resident_bytes = resident,
      .budget_bytes = device == Device::cuda ? rehearsal.device.held + kGpuLibraries +
                                                   nccl_buffer_bytes(workload.ranks, cluster)
                                             : resident,
      .communication = communication_of(rehearsal.step_traffic, workload.ranks, cluster, device)};
}

}  // namespace

Baseline Baseline::measure() {
  malloc_trim(0);  // what reading the data has freed
  return {lockstep::resident_bytes(), lockstep::peak_resident_bytes()};
}

// Measured on models of 1,000 narrow layers.
int64_t bookkeeping_bytes(const Workload& workload, int64_t parameters, int64_t tensors) {
  constexpr int64_t kForParameter = 2200;
  constexpr int64_t kForSavedParameter = 3750;
  constexpr int64_t kForTensor = 550;
  return parameters * (kForParameter + (workload.saves ? kForSavedParameter : 0)) +
         tensors * kForTensor;
}

void check(const Workload& workload) {
  constexpr int kMostRanks = 1 << 14;
  if (workload.ranks < 1 || workload.ranks > kMostRanks) {
    fail<InputError>("a plan needs from 1 to {} ranks, not {}", kMostRanks, workload.ranks);
  }
  if (!workload.train) fail<InputError>("a plan needs Workload::train, the body of the loop");
}

MemoryPlan make_plan(const Workload& workload, const Layout& layout, const Baseline& baseline,
                     int most_ranks) {
  check(workload);
  MemoryPlan plan{.layout = layout, .cluster = resolve_cluster(workload, layout.device)};
  for (const Tensor& parameter : workload.model.parameters()) plan.parameters += parameter.numel();
  const int ranks = workload.ranks > most_ranks ? 1 : workload.ranks;
  for (const Rehearsal& rehearsal : rehearse(workload, layout, ranks)) {
    const RankMemory& memory = plan.ranks.emplace_back(
        account(rehearsal, workload, layout.device, plan.cluster, baseline));
    plan.peak_tensor_bytes = std::max(plan.peak_tensor_bytes, memory.device.total);
    plan.peak_rss_bytes = std::max(plan.peak_rss_bytes, memory.resident_bytes);
    plan.budget_bytes = std::max(plan.budget_bytes, memory.budget_bytes);
    plan.heap_bytes = std::max(plan.heap_bytes, rehearsal.device.held);
    if (plan.ranks.size() > 1) continue;
    plan.rank_traffic_bytes = rehearsal.step_traffic.to_ranks;
    plan.host_traffic_bytes = rehearsal.step_traffic.with_host;
    plan.disk_traffic_bytes = rehearsal.step_traffic.with_disk;
    plan.step_time = estimate_step_time(
        memory.communication, static_cast<double>(rehearsal.step_traffic.operations), plan.cluster);
    plan.advice = advise(memory.device, layout, workload.ranks) + advise_on_network(workload, plan);
  }
  return plan;
}

}  // namespace zero

MemoryPlan plan_memory(const Workload& workload, const Layout& layout) {
  return zero::make_plan(workload, layout, zero::Baseline::measure(), zero::kRanksPlannedEach);
}

}  // namespace lockstep
