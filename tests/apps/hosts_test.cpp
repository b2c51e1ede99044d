// Two network namespaces, joined by a cable and by nothing else, stand in for two hosts.
#include <fmt/core.h>
#include <unistd.h>

#include "tests/apps/layouts.hpp"

namespace lockstep::testing::hosts_test {

namespace {

class TwoHosts {
 public:
  TwoHosts() {
    const std::string error = shell(R"(
        ip netns add $1
        ip netns add $2
        ip link add cable netns $1 type veth peer name cable netns $2
        ip -n $1 address add 192.0.2.1/24 dev cable
        ip -n $2 address add 192.0.2.2/24 dev cable
        for host in $1 $2; do
          ip -n $host link set lo up
          ip -n $host link set cable up
          ip netns exec $host unshare --uts hostname $host
        done)");
    if (error.empty()) return;
    remove();
    skip_all("two hosts need the right to make network namespaces, and iproute2: " + error);
  }
  ~TwoHosts() { remove(); }

  /// Starts one rank on the first host and two on the second. Its script stands in for ssh.
  Command launcher() const {
    const auto enter = folder_.write("enter", R"(#!/bin/sh
exec ip netns exec "$1" unshare --uts sh -c 'hostname "$1"; shift; exec "$@"' sh "$@"
)");
    const auto agent = folder_.write(
        "agent",
        fmt::format("#!/bin/sh\nshift\nexec sh {} {} sh -c \"$*\"\n", enter.c_str(), second_));
    std::filesystem::permissions(agent, std::filesystem::perms::owner_all);
    return Command{"sh", enter, first_} + mpirun(3) +
           Command{"--host", "192.0.2.1:1,192.0.2.2:2", "--bind-to", "none",
                   "--mca",  "plm_rsh_agent",           agent};
  }

  int64_t bytes_on_cable() const {
    Process reader(
        {"ip", "netns", "exec", second_, "cat", "/sys/class/net/cable/statistics/rx_bytes"});
    REQUIRE(reader.wait() == 0);
    return std::stoll(reader.out());
  }

 private:
  // What went wrong, if anything did.
  std::string shell(const std::string& script) const {
    Process process({"sh", "-ec", script, "sh", first_, second_});
    return process.wait() == 0 ? "" : process.err() + " ";
  }
  void remove() const { shell("ip netns delete $1; ip netns delete $2"); }

  std::string first_ = fmt::format("lockstep-{}-a", getpid());
  std::string second_ = fmt::format("lockstep-{}-b", getpid());
  ScratchDir folder_;
};

}  // namespace

TEST_CASE("a job across two hosts") {
  need_mpi();
  if (!std::filesystem::exists(
          std::filesystem::path(lockstep::dist::mpi_launcher()).replace_filename("ompi_info"))) {
    skip_all("the hosts are named in Open MPI's way, and this build has another MPI");
  }
  const TwoHosts hosts;
  const std::string program = binary_dir() / "tests/dist_job_program";

  SECTION("gives the bits of one rank") {
    CHECK(trained_bits(hosts.launcher(), {"zero.stage=3"}, 3) == trained_bits({}, {}, 1));
    CHECK(hosts.bytes_on_cable() > 1'000'000);
  }
  SECTION("keeps the transport's contract") {
    CHECK(Process(hosts.launcher() + Command{program, "contract", "0", "60"}).wait() == 0);
  }
  SECTION("ends when a rank on the far host stalls") {
    Process process(hosts.launcher() + Command{program, "freeze", "0", "1"});
    CHECK(process.wait() == 3);
    CHECK_THAT(process.err(), mentions("rank 1 stalled"));
  }
}

}  // namespace lockstep::testing::hosts_test
