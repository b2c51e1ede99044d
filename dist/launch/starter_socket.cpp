#include "dist/launch/starter_socket.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "dist/launch/signals.hpp"
#include "dist/wire.hpp"

namespace lockstep::dist {
namespace {

// Addresses are in Linux's abstract space, where the name follows a zero and leaves no file behind.
constexpr socklen_t kNameOffset = offsetof(sockaddr_un, sun_path) + 1;
constexpr int kStreams[] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};

Descriptor open_socket() {
  return Descriptor(checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "open a socket"));
}

// Set before any other thread starts.
std::optional<StarterSocket> own_socket;

ucred peer_of(const Descriptor& connection) {
  ucred peer{};
  socklen_t length = sizeof peer;
  checked(getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length),
          "identify a process of the job");
  return peer;
}

// A message that carries the three standard streams.
struct StreamsMessage {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof kStreams)] = {};
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
};

void adopt_streams(int connection, int rank) {
  StreamsMessage streams;
  checked(static_cast<int>(TEMP_FAILURE_RETRY(recvmsg(connection, &streams.message, 0))),
          "hear from the process that started this rank");
  const cmsghdr* header = CMSG_FIRSTHDR(&streams.message);
  if (header == nullptr) fail("the process that started this rank has turned it away");
  int lent[std::size(kStreams)];
  std::memcpy(lent, CMSG_DATA(header), sizeof lent);
  std::fflush(nullptr);
  for (const int stream : kStreams) {
    const Descriptor borrowed(lent[stream]);
    // Ranks run in the terminal's background, where reading it would stop them.
    if (stream == STDIN_FILENO && (rank != 0 || isatty(borrowed.get()) != 0)) continue;
    dup2(borrowed.get(), stream);
  }
  std::signal(SIGTTOU, SIG_IGN);
}

}  // namespace

RankListener::RankListener() : socket_(open_socket()) {
  sockaddr_un address{.sun_family = AF_UNIX};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  checked(bind(socket_.get(), generic, sizeof address.sun_family), "name a socket");
  checked(getsockname(socket_.get(), generic, &length), "name a socket");
  checked(listen(socket_.get(), SOMAXCONN), "listen for the ranks");
  address_.assign(address.sun_path + 1, length - kNameOffset);
}

std::optional<RankListener::Connection> RankListener::accept() {
  Descriptor connection(
      checked(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC), "take a rank"));
  const ucred peer = peer_of(connection);
  if (peer.uid != geteuid()) return std::nullopt;

  StreamsMessage streams;
  cmsghdr* header = CMSG_FIRSTHDR(&streams.message);
  *header = {CMSG_LEN(sizeof kStreams), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), kStreams, sizeof kStreams);
  if (sendmsg(connection.get(), &streams.message, MSG_NOSIGNAL) < 0 && errno != EPIPE) {
    checked(-1, "lend the standard streams to a rank");
  }
  return Connection{std::move(connection), peer.pid};
}

std::optional<Report> RankListener::read(const Descriptor& connection) {
  std::string bytes(2 * kLongestMessage, '\0');
  if (TEMP_FAILURE_RETRY(recv(connection.get(), bytes.data(), bytes.size(), 0)) <= 0)
    return std::nullopt;
  Reader reader(bytes);
  return Report{reader.get<Report::Kind>(),
                reader.get<int>(),
                {reader.get<int>(), reader.get<std::string>(), reader.get<bool>()}};
}

const StarterSocket* StarterSocket::of_process() { return own_socket ? &*own_socket : nullptr; }

void StarterSocket::connect(int rank) {
  const char* name = std::getenv(kStarterVariable);
  if (name == nullptr) return;
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length =
      std::string_view(name).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  unsetenv(kStarterVariable);

  // The launcher dies with the starter, and this rank with the launcher.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Descriptor connection = open_socket();
  checked(::connect(connection.get(), reinterpret_cast<sockaddr*>(&address), kNameOffset + length),
          "reach the process that started this rank");
  adopt_streams(connection.get(), rank);
  take_signals_under(peer_of(connection).pid);
  own_socket = StarterSocket(connection.release(), rank);
}

void StarterSocket::tell(Report::Kind kind, const Failure& outcome) const {
  Writer report;
  report.put(kind)
      .put(rank_)
      .put(outcome.status)
      .put(outcome.message.substr(0, kLongestMessage))
      .put(outcome.is_own);
  TEMP_FAILURE_RETRY(send(socket_, report.bytes().data(), report.bytes().size(), MSG_NOSIGNAL));
}

}  // namespace lockstep::dist
