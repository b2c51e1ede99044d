// Device memory travels on NCCL, in the communication lane. The host never waits for it.
#include <algorithm>
#include <utility>

#include "dist/gpus.hpp"
#include "dist/transports/cuda/communicator.hpp"
#include "runtime/device/backend.hpp"
#include "runtime/device/cuda/stream.hpp"

namespace lockstep::dist {
namespace {

using Messages = std::vector<Message>;

Stream& lane(Lane which) { return current_stream(Device::cuda, which); }

Messages take_device_messages(Messages& all) {
  const auto on_host = [](const Message& message) { return message.bytes.device != Device::cuda; };
  const auto first = std::stable_partition(all.begin(), all.end(), on_host);
  Messages taken(first, all.end());
  all.erase(first, all.end());
  return taken;
}

struct NcclTransfer final : Transfer {
  Messages sends;
  Messages receives;
  Event done;
  std::unique_ptr<Transfer> on_host;

  // Its memory is about to be freed, and so reused in the compute lane's order.
  ~NcclTransfer() override {
    if (done) {
      cudaStreamWaitEvent(cuda::native(lane(Lane::compute)), static_cast<cudaEvent_t>(done.get()),
                          0);
    }
  }

  void wait() override {
    if (on_host) on_host->wait();
    lane(Lane::compute).wait(std::exchange(done, nullptr));
  }
};

class NcclTransport final : public Transport {
 public:
  NcclTransport(std::shared_ptr<Transport> host, double timeout_seconds)
      : host_(std::move(host)), communicator_(*host_, timeout_seconds) {}

  int rank() const override { return host_->rank(); }
  int size() const override { return host_->size(); }

  // A step's values reach an update or a checkpoint only through this, so none outlives an abort.
  std::vector<std::string> all_gather(const std::string& mine) override {
    communicator_.require_alive();
    return host_->all_gather(mine);
  }

  std::unique_ptr<Transfer> start(Messages sends, Messages receives) override {
    auto transfer = std::make_unique<NcclTransfer>();
    transfer->sends = take_device_messages(sends);
    transfer->receives = take_device_messages(receives);
    if (!sends.empty() || !receives.empty()) {
      transfer->on_host = host_->start(std::move(sends), std::move(receives));
    }
    if (transfer->sends.empty() && transfer->receives.empty()) return transfer;
    Stream& stream = lane(Lane::communication);
    stream.wait(lane(Lane::compute).record());
    transfer->done = communicator_.exchange(transfer->sends, transfer->receives, stream);
    return transfer;
  }

  std::unique_ptr<Transfer> start_all_gather(const View& parts) override {
    if (parts.device != Device::cuda) return host_->start_all_gather(parts);
    auto transfer = std::make_unique<NcclTransfer>();
    transfer->receives = {{rank(), parts}};
    Stream& stream = lane(Lane::communication);
    stream.wait(lane(Lane::compute).record());
    transfer->done = communicator_.all_gather(parts, stream);
    return transfer;
  }

  // A peer may still be reading from this rank's buffers after its own kernels have ended.
  void finish() override {
    lane(Lane::communication).synchronize();
    all_gather({});
  }

 private:
  std::shared_ptr<Transport> host_;
  Communicator communicator_;
};

std::unique_ptr<Transport> connect(std::shared_ptr<Transport> host, double timeout_seconds) {
  lane(Lane::communication);  // chooses the thread's GPU
  return std::make_unique<NcclTransport>(std::move(host), timeout_seconds);
}

[[maybe_unused]] const ConnectNccl registered = connect_nccl = connect;

}  // namespace
}  // namespace lockstep::dist
