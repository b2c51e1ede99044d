#include "dist/transports/mpi/transport.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/device/backend.hpp"

namespace lockstep::dist {
namespace {

// A batch that hands its memory to the session if it is dropped unfinished.
template <class Memory>
class OwnedBatch {
 public:
  explicit OwnedBatch(std::shared_ptr<MpiSession> session) : session_(std::move(session)) {
    batch.memory = std::make_shared<Memory>();
  }
  ~OwnedBatch() { session_->abandon(std::move(batch)); }
  OwnedBatch(const OwnedBatch&) = delete;
  OwnedBatch& operator=(const OwnedBatch&) = delete;

  Memory& memory() { return *static_cast<Memory*>(batch.memory.get()); }
  void wait() { session_->wait(batch); }

  Batch batch;

 private:
  std::shared_ptr<MpiSession> session_;
};

class MpiTransfer final : public Transfer {
 public:
  MpiTransfer(const std::shared_ptr<MpiSession>& session, std::vector<Message> sends,
              std::vector<Message> receives)
      : under_way_(session) {
    for (Message& message : receives) {
      const Part& part = hold(std::move(message.bytes), true);
      session->receive(under_way_.batch, message.peer, Tag::transfer, part.on_host(), part.bytes());
    }
    for (Message& message : sends) {
      const Part& part = hold(std::move(message.bytes), false);
      if (part.staged) part.copy(part.staged.get(), part.view.address);
      session->send(under_way_.batch, message.peer, Tag::transfer, part.on_host(), part.bytes());
    }
  }

  void wait() override {
    under_way_.wait();
    for (Part& part : under_way_.memory()) {
      if (part.staged && part.receiving) part.copy(part.view.address, part.staged.get());
      part.staged.reset();
    }
  }

 private:
  struct Part {
    View view;
    bool receiving;
    std::unique_ptr<std::byte[]> staged;

    int64_t bytes() const { return view.numel() * element_size(view.dtype); }
    void* on_host() const { return staged ? staged.get() : view.address; }
    void copy(void* to, const void* from) const {
      Stream& stream = current_stream(view.device);
      stream.copy(to, from, bytes());
      stream.synchronize();
    }
  };

  const Part& hold(View view, bool receiving) {
    Part& part = under_way_.memory().emplace_back(Part{std::move(view), receiving});
    if (part.view.device != Device::cpu) part.staged.reset(new std::byte[part.bytes()]);
    return part;
  }

  OwnedBatch<std::vector<Part>> under_way_;
};

class MpiAllGather final : public Transfer {
 public:
  MpiAllGather(const std::shared_ptr<MpiSession>& session, const View& parts, int64_t bytes_each)
      : under_way_(session) {
    under_way_.memory() = parts;
    session->all_gather(under_way_.batch, parts.address, bytes_each);
  }

  void wait() override { under_way_.wait(); }

 private:
  OwnedBatch<View> under_way_;
};

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(std::shared_ptr<MpiSession> session) : session_(std::move(session)) {}

  int rank() const override { return session_->rank(); }
  int size() const override { return session_->size(); }

  // Each rank writes to each, so that a wait knows whom it misses. A post travels behind its
  // length, and only a long one needs a second message.
  std::vector<std::string> all_gather(const std::string& mine) override {
    constexpr int64_t kLength = sizeof(int64_t);
    constexpr int64_t kHead = 1024;
    OwnedBatch<std::vector<std::string>> gather(session_);
    std::vector<std::string>& posts = gather.memory();
    posts.assign(size(), std::string(kHead, '\0'));
    const int64_t length = kLength + std::ssize(mine);
    std::string& own = posts[rank()];
    own.assign(reinterpret_cast<const char*>(&length), kLength).append(mine);
    for_each_peer([&](int peer) {
      session_->receive_at_most(gather.batch, peer, Tag::gather, posts[peer].data(), kHead);
      session_->send(gather.batch, peer, Tag::gather, own.data(), std::min(length, kHead));
    });
    gather.wait();

    for_each_peer([&](int peer) {
      int64_t theirs = 0;
      std::memcpy(&theirs, posts[peer].data(), kLength);
      posts[peer].resize(theirs);
      if (theirs > kHead) {
        session_->receive(gather.batch, peer, Tag::gather_rest, &posts[peer][kHead],
                          theirs - kHead);
      }
      if (length > kHead) {
        session_->send(gather.batch, peer, Tag::gather_rest, &own[kHead], length - kHead);
      }
    });
    gather.wait();
    for (std::string& post : posts) post.erase(0, kLength);
    return std::move(posts);
  }

  std::unique_ptr<Transfer> start(std::vector<Message> sends,
                                  std::vector<Message> receives) override {
    return std::make_unique<MpiTransfer>(session_, std::move(sends), std::move(receives));
  }

  std::unique_ptr<Transfer> start_all_gather(const View& parts) override {
    const int64_t bytes_each = parts.numel() / size() * element_size(parts.dtype);
    if (parts.device != Device::cpu || bytes_each > kLargestPiece)
      return Transport::start_all_gather(parts);
    return std::make_unique<MpiAllGather>(session_, parts, bytes_each);
  }

 private:
  template <class Visit>
  void for_each_peer(const Visit& visit) const {
    for (int step = 1; step < size(); ++step) visit((rank() + step) % size());
  }

  std::shared_ptr<MpiSession> session_;
};

}  // namespace

std::unique_ptr<Transport> make_mpi_transport(std::shared_ptr<MpiSession> session) {
  return std::make_unique<MpiTransport>(std::move(session));
}

}  // namespace lockstep::dist
