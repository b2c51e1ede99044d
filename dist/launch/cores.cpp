#include "dist/launch/cores.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <tuple>

#include "dist/wire.hpp"
#include "dist/world.hpp"
#include "lockstep/runtime/device.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace lockstep::dist {
namespace {

int topology(int cpu, const char* file) {
  int first = cpu;
  std::ifstream("/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/" + file) >> first;
  return first;
}

std::vector<int> allowed_cpus() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) return {};
  std::vector<std::tuple<int, int, int>> places;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &mask)) continue;
    places.emplace_back(topology(cpu, "physical_package_id"), topology(cpu, "thread_siblings_list"),
                        cpu);
  }
  std::ranges::sort(places);
  std::vector<int> cpus;
  for (const auto& [package, core, cpu] : places) cpus.push_back(cpu);
  return cpus;
}

void bind_to(const std::vector<int>& cpus) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int cpu : cpus) CPU_SET(cpu, &mask);
  sched_setaffinity(0, sizeof mask, &mask);  // where it is forbidden, the system places the rank
}

}  // namespace

CoreShare share_of(const std::vector<Affinity>& affinities, int rank) {
  const Affinity& mine = affinities[rank];
  int on_host = 0;
  int alike = 0;
  int position = 0;
  for (int peer = 0; peer < std::ssize(affinities); ++peer) {
    if (affinities[peer].host != mine.host) continue;
    ++on_host;
    if (affinities[peer].cpus != mine.cpus) continue;
    ++alike;
    position += peer < rank;
  }
  const int cpus = static_cast<int>(mine.cpus.size());
  // Under a quota the CPUs also serve strangers, so the system places ranks better than we can.
  const bool rationed = mine.usable != cpus;
  const int each = mine.usable / (rationed ? on_host : alike);
  CoreShare share{.threads = std::max(each, 1), .crowded = each == 0};
  if (!rationed && !share.crowded) {
    share.cpus.assign(mine.cpus.begin() + cpus * position / alike,
                      mine.cpus.begin() + cpus * (position + 1) / alike);
  }
  return share;
}

int count_ranks_per_host(const std::vector<Affinity>& affinities) {
  std::set<std::string> hosts;
  for (const Affinity& affinity : affinities) hosts.insert(affinity.host);
  if (affinities.size() % hosts.size() != 0) return 0;
  const size_t each = affinities.size() / hosts.size();
  for (size_t rank = 0; rank < affinities.size(); ++rank) {
    if (affinities[rank].host != affinities[rank - rank % each].host) return 0;
  }
  return static_cast<int>(each);
}

CoreShare share_cores() {
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  Writer mine;
  mine.put(std::string(host)).put(allowed_cpus()).put(available_cores());
  std::vector<Affinity> affinities;
  for (const std::string& post : all_gather("starting", mine.bytes())) {
    Reader reader(post);
    affinities.push_back(
        {reader.get<std::string>(), reader.get<std::vector<int>>(), reader.get<int>()});
  }
  World::current()->ranks_per_host = count_ranks_per_host(affinities);
  CoreShare share = share_of(affinities, rank());
  set_num_threads(std::min(num_threads(), share.threads));
  if (!share.cpus.empty()) bind_to(share.cpus);
  return share;
}

}  // namespace lockstep::dist
