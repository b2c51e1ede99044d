#include "zero/comm/message_batch.hpp"

#include <utility>

#include "runtime/profiling/spans.hpp"
#include "zero/storage/traffic.hpp"

namespace lockstep::zero {
namespace {

struct Transfers final : dist::Transfer {
  void wait() override {
    for (const auto& part : parts) part->wait();
  }

  std::vector<std::shared_ptr<Storage>> held;
  std::vector<std::unique_ptr<dist::Transfer>> parts;
};

}  // namespace

bool MessageBatch::hold(const Array& values) {
  if (held_.empty() || held_.back() != values.storage) held_.push_back(values.storage);
  return holds_values(values.device());
}

void MessageBatch::send(int peer, const Array& values, Range run) {
  if (peer == world_.rank() || run.count == 0) return;
  const int64_t bytes = run.count * element_size(values.dtype);
  const int on_host = std::max(world_.ranks_per_host, 1);
  Traffic& moved = traffic();
  ++moved.messages;
  moved.to_ranks += bytes;
  if (peer / on_host != world_.rank() / on_host) moved.to_other_hosts += bytes;
  if (hold(values)) sends_.push_back({peer, acquire(values.flat(run.begin, run.count))});
}

void MessageBatch::receive(int peer, const Array& values, Range run) {
  if (peer == world_.rank() || run.count == 0) return;
  if (hold(values)) receives_.push_back({peer, acquire(values.flat(run.begin, run.count))});
}

void MessageBatch::all_gather(const Array& parts) {
  const int64_t bytes = parts.bytes() / world_.size() * (world_.size() - 1);
  if (bytes == 0) return;
  Traffic& moved = traffic();
  ++moved.messages;
  moved.to_ranks += bytes;
  moved.in_collectives += bytes;
  if (hold(parts)) gathers_.push_back(acquire(parts));
}

std::unique_ptr<dist::Transfer> MessageBatch::start() {
  if (held_.empty()) return nullptr;
  auto transfers = std::make_unique<Transfers>();
  transfers->held = std::exchange(held_, {});
  for (const View& parts : std::exchange(gathers_, {})) {
    transfers->parts.push_back(world_.transport().start_all_gather(parts));
  }
  if (!sends_.empty() || !receives_.empty()) {
    transfers->parts.push_back(
        world_.transport().start(std::exchange(sends_, {}), std::exchange(receives_, {})));
  }
  return transfers;
}

void wait_for(dist::Transfer& transfer) {
  const Span span("waiting for transfers");
  transfer.wait();
}

}  // namespace lockstep::zero
