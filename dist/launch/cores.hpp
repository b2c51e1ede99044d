// How the ranks of a host share its cores.
#pragma once

#include <string>
#include <vector>

namespace lockstep::dist {

/// Where a rank may run when it starts.
struct Affinity {
  std::string host;
  std::vector<int> cpus;  // with the threads of one core side by side
  int usable = 1;         // fewer than `cpus` under a container's quota
};

struct CoreShare {
  std::vector<int> cpus;  // to bind to; none to stay unbound
  int threads = 1;
  bool crowded = false;  // the host has more ranks than cores
};

/// Ranks that the launcher gave the same CPUs split them evenly.
CoreShare share_of(const std::vector<Affinity>& affinities, int rank);

/// As World::ranks_per_host.
int count_ranks_per_host(const std::vector<Affinity>& affinities);

/// All ranks call it. Binds the calling thread and sets its thread count. Tells the world of its
/// hosts.
CoreShare share_cores();

}  // namespace lockstep::dist
