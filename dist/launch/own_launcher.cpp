#include "dist/launch/own_launcher.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <sstream>

#include "dist/failure.hpp"
#include "dist/launch/descriptor.hpp"
#include "dist/transports/sockets/socket_mesh.hpp"

namespace lockstep::dist {
namespace {

/// The descriptors that a rank inherits, by peer and tag.
constexpr const char* kSocketsVariable = "LOCKSTEP_SOCKETS";

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// The launcher holds up to ranks × ranks sockets.
void allow_many_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::array<Descriptor, 2> make_socket_pair() {
  constexpr int kBufferBytes = 1 << 20;  // the system may grant less
  int ends[2];
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "connect the ranks");
  for (const int end : ends)
    setsockopt(end, SOL_SOCKET, SO_SNDBUF, &kBufferBytes, sizeof kBufferBytes);
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

pid_t start_rank(const std::vector<std::string>& command, std::vector<std::string> environment,
                 const std::vector<Descriptor>& sockets) {
  const pid_t launcher = getpid();
  const pid_t process = checked(fork(), "start a rank");
  if (process != 0) return process;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::vector<int> numbers;
  for (const Descriptor& socket : sockets) fcntl(numbers.emplace_back(socket.get()), F_SETFD, 0);
  environment.push_back(fmt::format("{}={}", kSocketsVariable, fmt::join(numbers, " ")));
  if (getppid() == launcher) replace_process(command, std::move(environment));
  _exit(kRunFailed);
}

int wait_for_ranks(std::vector<pid_t> running) {
  constexpr int kBySignal = 128;
  int first_failure = 0;
  while (!running.empty()) {
    int status = 0;
    std::erase(running, checked(TEMP_FAILURE_RETRY(wait(&status)), "wait for the ranks"));
    if (status == 0 || first_failure != 0) continue;
    first_failure = WIFEXITED(status) ? WEXITSTATUS(status) : kBySignal + WTERMSIG(status);
    for (const pid_t process : running) kill(process, SIGKILL);
  }
  return first_failure;
}

}  // namespace

void replace_process(std::vector<std::string> command, std::vector<std::string> environment) {
  execve(command[0].c_str(), pointers_to(command).data(), pointers_to(environment).data());
}

int launch_with_sockets(int ranks, const std::vector<std::string>& command,
                        std::vector<std::string> environment) {
  std::signal(SIGCHLD, SIG_DFL);
  allow_many_descriptors();
  environment.push_back(fmt::format("{}={}", kOwnSizeVariable, ranks));
  environment.emplace_back();
  std::vector<std::vector<Descriptor>> sockets(ranks);
  std::vector<pid_t> running;
  for (int rank = 0; rank < ranks; ++rank) {
    sockets[rank].resize(sockets[rank].size() + kTags);  // none to itself
    for (int line = (rank + 1) * kTags; line < ranks * kTags; ++line) {
      auto [own, other] = make_socket_pair();
      sockets[rank].push_back(std::move(own));
      sockets[line / kTags].push_back(std::move(other));
    }
    environment.back() = fmt::format("{}={}", kOwnRankVariable, rank);
    running.push_back(start_rank(command, environment, sockets[rank]));
    sockets[rank].clear();
  }
  return wait_for_ranks(std::move(running));
}

Mpi& join_launched_job(int rank) {
  const char* inherited = std::getenv(kSocketsVariable);
  if (inherited == nullptr) return join_mpi();
  std::vector<PeerSockets> peers;
  for (std::istringstream numbers(inherited); numbers.good();) {
    for (int& socket : peers.emplace_back()) {
      numbers >> socket;
      fcntl(socket, F_SETFD, FD_CLOEXEC);
    }
  }
  unsetenv(kSocketsVariable);
  return join_socket_mesh(rank, peers);
}

}  // namespace lockstep::dist
