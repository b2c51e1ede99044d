#include "zero/plan/network.hpp"

#include <fmt/ranges.h>

#include <cstdlib>
#include <numeric>

#include "dist/world.hpp"
#include "runtime/fail.hpp"
#include "zero/step/settings.hpp"

namespace lockstep::zero {
namespace {

constexpr int kGpusPerHost = 8;
constexpr Cluster kUsualGpus{.tflops = 400, .link = 300, .network = 40, .latency = 5};
constexpr Cluster kUsualCpus{.tflops = 1, .link = 10, .network = 3, .latency = 5};

double seconds_for(int64_t bytes, double gigabytes_per_second) {
  return static_cast<double>(bytes) / (gigabytes_per_second * 1e9);
}

}  // namespace

int ranks_per_host(const Workload& workload, Device device) {
  const int hosts = workload.cluster.hosts;
  if (hosts < 0 || (hosts > 0 && workload.ranks % hosts != 0)) {
    fail<InputError>("{} hosts cannot share {} ranks evenly. Give a divisor", hosts,
                     workload.ranks);
  }
  if (hosts > 0) return workload.ranks / hosts;
  if (workload.ranks == world_size()) return dist::World::current()->ranks_per_host;
  return device == Device::cuda && workload.ranks % kGpusPerHost == 0 ? kGpusPerHost
                                                                      : workload.ranks;
}

Cluster resolve_cluster(const Workload& workload, Device device) {
  Cluster cluster = workload.cluster;
  cluster.hosts = workload.ranks / std::max(ranks_per_host(workload, device), 1);
  const Cluster& usual = device == Device::cuda ? kUsualGpus : kUsualCpus;
  for (const auto speed :
       {&Cluster::tflops, &Cluster::link, &Cluster::network, &Cluster::latency}) {
    if (!(cluster.*speed >= 0))
      fail<InputError>("a cluster's speed is {}; give a positive one", cluster.*speed);
    if (cluster.*speed == 0) cluster.*speed = usual.*speed;
  }
  return cluster;
}

Communication communication_of(const Traffic& step, int ranks, const Cluster& cluster,
                               Device device) {
  int64_t between = step.to_other_hosts;
  if (cluster.hosts > 1) {
    // NCCL's rings leave a host once, each through another rank. MPI sends to each rank.
    const int on_host = ranks / cluster.hosts;
    between += device == Device::cuda ? step.in_collectives / on_host
                                      : step.in_collectives / (ranks - 1) * (ranks - on_host);
  }
  return {step.messages, step.exchanges, step.to_ranks - between, between};
}

StepTime estimate_step_time(const Communication& sent, double operations, const Cluster& cluster) {
  const double computing = operations / (cluster.tflops * 1e12);
  const double sending =
      std::max(seconds_for(sent.bytes_within_host, cluster.link),
               seconds_for(sent.bytes_between_hosts, cluster.network)) +
      static_cast<double>(sent.messages + sent.exchanges) * cluster.latency * 1e-6;
  if (sending == 0) return {computing};
  return {computing, sending, std::max(1 - computing / sending, 0.0),
          sending / (computing + sending)};
}

// By NCCL's source, a peer on the host takes 12 MiB a channel, and gets 32 channels behind an
// NVSwitch. The collectives and the network are counted as one more. None of it is measured.
int64_t nccl_buffer_bytes(int ranks, const Cluster& cluster) {
  constexpr int64_t kChannelBytes = int64_t{12} << 20;
  constexpr int kMostChannels = 32;
  if (ranks == 1) return 0;
  const char* cap = std::getenv("NCCL_MAX_P2P_NCHANNELS");
  const int channels =
      cap != nullptr ? std::clamp(std::atoi(cap), 1, kMostChannels) : kMostChannels;
  return ((ranks / cluster.hosts - 1) * channels + kMostChannels) * kChannelBytes;
}

std::string advise_on_network(const Workload& workload, const MemoryPlan& plan) {
  const double seconds =
      seconds_for(plan.ranks[0].communication.bytes_between_hosts, plan.cluster.network);
  // Little hides behind the forward pass, so half of the computing is already too much.
  if (2 * seconds <= plan.step_time.computing_seconds) return "";
  const Recipe recipe = resolve(workload.recipe);
  const int64_t for_host = std::max<int64_t>(micro_batch_count(recipe) / plan.cluster.hosts, 1);
  const int64_t presum = std::gcd<int64_t>(for_host, workload.ranks / plan.cluster.hosts);
  std::vector<std::string> remedies;
  if (const int64_t more = recipe.presum < presum ? presum : for_host; more > recipe.presum)
    remedies.push_back(fmt::format("batch.presum={}", more));
  if (recipe.reduce_dtype == DType::float32) remedies.emplace_back("reduce_dtype=bf16");
  if (plan.layout.stage == 3 && plan.layout.shard_group == 0)
    remedies.emplace_back("zero.shard_group=host");
  remedies.emplace_back("or a larger batch.micro");
  return fmt::format("The network would dominate. These would help: {}.\n",
                     fmt::join(remedies, "; "));
}

std::string describe_network(const Workload& workload, const MemoryPlan& plan) {
  if (workload.ranks == 1) return "";
  const Communication& sent = plan.ranks[0].communication;
  const Cluster& cluster = plan.cluster;
  return fmt::format(
      "That is {} messages and {} exchanges. With {} host{}, {} stays within the rank's own, and "
      "{} leaves it.\n"
      "An estimate: it waits for {:.0f}% to {:.0f}% of a step, at {:g} TFLOP/s, {:g} GB/s within a "
      "host, {:g} GB/s between hosts and {:g} µs a message.\n",
      sent.messages, sent.exchanges, cluster.hosts, cluster.hosts == 1 ? "" : "s",
      format_bytes(sent.bytes_within_host), format_bytes(sent.bytes_between_hosts),
      100 * plan.step_time.least_waiting, 100 * plan.step_time.most_waiting, cluster.tflops,
      cluster.link, cluster.network, cluster.latency);
}

}  // namespace lockstep::zero
