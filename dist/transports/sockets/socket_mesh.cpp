#include "dist/transports/sockets/socket_mesh.hpp"

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <deque>
#include <map>
#include <thread>

#include "lockstep/dist/job.hpp"
#include "runtime/fail.hpp"

namespace lockstep::dist {
namespace {

class SocketMesh final : public Mpi {
 public:
  SocketMesh(int rank, std::vector<PeerSockets> peers) : rank_(rank), peers_(std::move(peers)) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(peers_.size()); }

  Request send(int peer, int tag, const void* from, int bytes) override {
    queue(++requests_made_, {peer, tag, true}, const_cast<void*>(from), bytes);
    return requests_made_;
  }

  Request receive(int peer, int tag, void* to, int most_bytes) override {
    queue(++requests_made_, {peer, tag, false}, to, most_bytes);
    return requests_made_;
  }

  Request all_gather(void* parts, int bytes_each) override {
    return gather(Tag::transfer, static_cast<char*>(parts), bytes_each);
  }

  std::optional<int> test(Request request) override {
    if (requests_.at(request).open_messages > 0) advance_all();
    if (requests_.at(request).open_messages > 0) return std::nullopt;
    return requests_.extract(request).mapped().bytes;
  }

  void cancel(Request request) override {
    for (auto& [line, messages] : lines_)
      std::erase_if(messages, [&](const Frame& frame) { return frame.request == request; });
    requests_.erase(request);
  }

  void finalize() override {
    std::vector<char> bytes(size());
    const Request barrier = gather(Tag::gather, bytes.data(), 1);
    while (!test(barrier)) std::this_thread::sleep_for(std::chrono::microseconds(100));
  }

  void abort(int status) override { std::_Exit(status); }

 private:
  struct Line {
    int peer;  // negative for any
    int tag;
    bool sends;
    auto operator<=>(const Line&) const = default;
  };
  /// A message travels behind its length.
  struct Frame {
    Request request;
    char* address;
    int most_bytes;
    int length;
    int64_t moved = 0;  // the length's own bytes included
  };
  struct Progress {
    int open_messages = 0;
    int bytes = 0;
  };
  static constexpr int64_t kHeader = sizeof(int);

  Request gather(Tag tag, char* parts, int bytes_each) {
    requests_[++requests_made_];
    const auto part = [&](int64_t owner) { return parts + owner * bytes_each; };
    for (int peer = 0; peer < size(); ++peer) {
      if (peer == rank_) continue;
      queue(requests_made_, {peer, static_cast<int>(tag), false}, part(peer), bytes_each);
      queue(requests_made_, {peer, static_cast<int>(tag), true}, part(rank_), bytes_each);
    }
    return requests_made_;
  }

  void queue(Request request, const Line& line, void* address, int bytes) {
    ++requests_[request].open_messages;
    std::deque<Frame>& frames = lines_[line];
    frames.push_back({request, static_cast<char*>(address), bytes, bytes});
    if (line.sends && frames.size() == 1) advance(line, frames);
  }

  void advance_all() {
    for (auto& [line, frames] : lines_) {
      if (line.peer < 0) {
        match_any_peer(line.tag, frames);
      } else {
        advance(line, frames);
      }
    }
  }

  void match_any_peer(int tag, std::deque<Frame>& frames) {
    for (int peer = 0; peer < size() && !frames.empty(); ++peer) {
      int waiting = 0;
      if (peer == rank_ || ioctl(peers_[peer][tag], FIONREAD, &waiting) != 0 || waiting == 0)
        continue;
      lines_[{peer, tag, false}].push_back(frames.front());
      frames.pop_front();
    }
  }

  void advance(const Line& line, std::deque<Frame>& frames) {
    for (; !frames.empty() && move(line, frames.front()); frames.pop_front()) {
      Progress& progress = requests_.at(frames.front().request);
      --progress.open_messages;
      progress.bytes = frames.front().length;
    }
  }

  /// Moves what the socket takes or has at present, and says whether that was all.
  bool move(const Line& line, Frame& frame) const {
    const int socket = peers_[line.peer][line.tag];
    while (frame.moved < kHeader + frame.length) {
      const bool is_header = frame.moved < kHeader;
      char* next = is_header ? reinterpret_cast<char*>(&frame.length) + frame.moved
                             : frame.address + (frame.moved - kHeader);
      const size_t left = kHeader + (is_header ? 0 : frame.length) - frame.moved;
      const ssize_t count = line.sends ? ::send(socket, next, left, MSG_DONTWAIT | MSG_NOSIGNAL)
                                       : recv(socket, next, left, MSG_DONTWAIT);
      if (count <= 0) return false;
      frame.moved += count;
      if (frame.moved == kHeader && frame.length > frame.most_bytes) {
        fail<JobError>("rank {} sends {} bytes where rank {} expects {}", line.peer, frame.length,
                       rank_, frame.most_bytes);
      }
    }
    return true;
  }

  int rank_;
  std::vector<PeerSockets> peers_;
  std::map<Line, std::deque<Frame>> lines_;
  std::map<Request, Progress> requests_;
  Request requests_made_ = 0;
};

}  // namespace

Mpi& join_socket_mesh(int rank, const std::vector<PeerSockets>& peers) {
  static SocketMesh mesh(rank, peers);
  return mesh;
}

}  // namespace lockstep::dist
